"""A variant's trials as an Optuna study, and its journal, which outlasts a lost run record."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import BaseStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from capsweep.metrics import HIGHER
from capsweep.records.record import Status
from capsweep.study.space import Choices, Domain
from capsweep.study.study import Variant

# TPE ignores a trial in the state FAIL. One that is pruned with no value ranks below all others.
_STATES = {
    "running": TrialState.RUNNING,
    "done": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.PRUNED,
}


@dataclass(frozen=True)
class Outcome:
    """`values` are a finished trial's objectives, or a pruned one's last watched metric."""

    status: Status = "running"
    values: Sequence[float] = ()
    epochs: int = 0
    cause: str = ""


class OptunaTrials:
    """Trials go by our numbers, which Optuna keeps as the attribute `trial`."""

    def __init__(self, variant: Variant, storage: BaseStorage) -> None:
        assert variant.search is not None
        self.space, self.storage = variant.space, storage
        self.distributions = {key: _distribution(domain) for key, domain in self.space.items()}
        self.study = optuna.create_study(
            study_name=variant.name,
            storage=storage,
            directions=[
                "maximize" if variant.search.direction(name) == HIGHER else "minimize"
                for name in variant.search.objective
            ],
            load_if_exists=True,
        )
        self.study_id = storage.get_study_id_from_name(variant.name)
        self.open = {
            trial.user_attrs["trial"]: storage.get_trial_id_from_study_id_trial_number(
                self.study_id, trial.number
            )
            for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        }

    def add(self, number: int, chosen: Mapping[str, Any], outcome: Outcome | None = None) -> None:
        """Without an `outcome`, the trial stays open."""
        outcome = outcome or Outcome()
        ended = outcome.status != "running"
        trial = FrozenTrial(
            number=-1,
            trial_id=-1,
            state=_STATES[outcome.status],
            value=None,
            values=_final_values(outcome),
            datetime_start=datetime.now(),
            datetime_complete=datetime.now() if ended else None,
            params={key: _encode(self.space[key], chosen[key]) for key in self.space},
            distributions=self.distributions,
            user_attrs={"trial": number} | ({"ended": _ending(outcome)} if ended else {}),
            system_attrs={},
            intermediate_values=self._early_values(outcome),
        )
        trial_id = self.storage.create_new_trial(self.study_id, trial)
        if not ended:
            self.open[number] = trial_id

    def close(self, number: int, outcome: Outcome) -> None:
        """A trial that has ended already stays as it is."""
        if (trial_id := self.open.pop(number, None)) is None:
            return
        self.storage.set_trial_user_attr(trial_id, "ended", _ending(outcome))
        for epoch, value in self._early_values(outcome).items():
            self.storage.set_trial_intermediate_value(trial_id, epoch, value)
        state = _STATES[outcome.status]
        self.storage.set_trial_state_values(trial_id, state, _final_values(outcome))

    def _early_values(self, outcome: Outcome) -> dict[int, float]:
        """Optuna takes none in a study with several objectives."""
        if outcome.status == "pruned" and outcome.values and len(self.study.directions) == 1:
            return {outcome.epochs: outcome.values[0]}
        return {}


def chosen_of(space: Mapping[str, Domain], params: Mapping[str, Any]) -> dict[str, Any]:
    """Optuna's parameters as settings."""
    return {key: _decode(domain, params[key]) for key, domain in space.items()}


def outcome_of(trial: FrozenTrial) -> Outcome:
    """Older journals have no attribute `ended`, and use the state FAIL."""
    epochs = trial.last_step or 0
    if trial.state == TrialState.COMPLETE:
        return Outcome("done", trial.values)
    if ended := trial.user_attrs.get("ended"):
        return Outcome(values=list(trial.intermediate_values.values()), **ended)
    if trial.state == TrialState.PRUNED and epochs:
        cause = f"behind other trials at epoch {epochs}"
        return Outcome("pruned", [trial.intermediate_values[epochs]], epochs, cause)
    return Outcome("failed" if trial.state == TrialState.FAIL else "running")


def _ending(outcome: Outcome) -> dict[str, Any]:
    return {"status": outcome.status, "epochs": outcome.epochs, "cause": outcome.cause}


def _final_values(outcome: Outcome) -> list[float] | None:
    return list(outcome.values) if outcome.status == "done" else None


def _distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choices):
        return CategoricalDistribution([_encode(domain, value) for value in domain.values])
    if domain.whole:
        return IntDistribution(int(domain.low), int(domain.high), domain.log, int(domain.step or 1))
    return FloatDistribution(domain.low, domain.high, domain.log, domain.step)


def _encode(domain: Domain, value: Any) -> Any:
    """Optuna's choices are scalars."""
    nested = isinstance(domain, Choices) and isinstance(value, list | dict)
    return json.dumps(value) if nested else value


def _decode(domain: Domain, param: Any) -> Any:
    if isinstance(domain, Choices):
        return domain.values[[_encode(domain, value) for value in domain.values].index(param)]
    if domain.step is not None and not domain.whole:  # 0.3, not 0.30000000000000004
        return (domain.values or ())[round((param - domain.low) / domain.step)]
    return param


_log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One trial."""

    chosen: dict[str, Any]
    outcome: Outcome


class Decision(NamedTuple):
    """The trial that won, out of how many."""

    winner: int
    trials: int


def read_journal(
    variant: Variant, path: Path, edition: str
) -> tuple[dict[int, Entry], Decision | None]:
    """One that is missing, damaged, or of another edition of the variant holds nothing."""
    if not path.is_file():
        return {}, None
    try:
        study = optuna.load_study(study_name=variant.name, storage=_storage(path))
        if study.user_attrs.get("edition", "") != edition:
            return {}, None
        entries = {
            int(trial.user_attrs["trial"]): Entry(
                chosen_of(variant.space, trial.params), outcome_of(trial)
            )
            for trial in study.get_trials(deepcopy=False)
            if "trial" in trial.user_attrs
        }
        decision = study.user_attrs.get("decision")
        return entries, Decision(**decision) if decision else None
    except Exception:  # Optuna replays the lines without checking them
        _log.warning("%s is damaged, and is written again", path, exc_info=True)
        return {}, None


def write_journal(
    variant: Variant,
    path: Path,
    edition: str,
    entries: Mapping[int, Entry],
    decision: Decision | None,
) -> OptunaTrials:
    """Replace the journal in one step, and open it for more trials."""
    partial = path.with_name(f".{path.name}.partial")
    for stale in (partial, Path(f"{partial}.lock"), Path(f"{path}.lock")):
        stale.unlink(missing_ok=True)
    trials = OptunaTrials(variant, _storage(partial))
    trials.study.set_user_attr("edition", edition)
    for number in sorted(entries):
        trials.add(number, *entries[number])
    if decision:
        note_decision(trials, decision)
    partial.replace(path)
    return OptunaTrials(variant, _storage(path))


def note_decision(journal: OptunaTrials, decision: Decision) -> None:
    journal.study.set_user_attr("decision", decision._asdict())


def _storage(path: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
