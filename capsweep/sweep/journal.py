"""A search's Optuna journal: a second account of its trials, in case a run's record is lost."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from capsweep.study.study import Variant
from capsweep.sweep.trials import OptunaTrials, Outcome, chosen_of, outcome_of

_log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """One trial."""

    chosen: dict[str, Any]
    outcome: Outcome


class Decision(NamedTuple):
    """The trial that won, out of how many."""

    winner: int
    trials: int


def read_journal(variant: Variant, path: Path) -> tuple[dict[int, Entry], Decision | None]:
    """One that is missing or damaged holds nothing."""
    if not path.is_file():
        return {}, None
    try:
        study = optuna.load_study(study_name=variant.name, storage=_storage(path))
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
    variant: Variant, path: Path, entries: Mapping[int, Entry], decision: Decision | None
) -> OptunaTrials:
    """Replace the journal in one step, and open it for more trials."""
    partial = path.with_name(f".{path.name}.partial")
    for stale in (partial, Path(f"{partial}.lock"), Path(f"{path}.lock")):
        stale.unlink(missing_ok=True)
    trials = OptunaTrials(variant, _storage(partial))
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
