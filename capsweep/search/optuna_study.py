"""A search's trials as an Optuna study in memory, from which a sampler learns."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from capsweep.metrics import HIGHER, MAIN
from capsweep.planning import pruning, ranking
from capsweep.planning.trials import Trial
from capsweep.study.schema import SearchSettings
from capsweep.study.space import Choices, Domain


def quiet_study(**arguments: Any) -> optuna.Study:
    """Optuna would announce it on stderr."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(**arguments)
    finally:
        optuna.logging.set_verbosity(verbosity)


class OptunaStudy:
    """Trials go by our numbers, which Optuna keeps as the attribute `trial`."""

    def __init__(self, space: Mapping[str, Domain], search: SearchSettings) -> None:
        self._space = space
        self._search = search
        self._distributions = {key: _distribution(domain) for key, domain in space.items()}
        directions: list[str] = []
        for objective in search.objective:
            directions.append("maximize" if search.direction(objective) == HIGHER else "minimize")
        self._storage = InMemoryStorage()
        self._study = quiet_study(storage=self._storage, directions=directions)
        self._study_id = self._storage.get_study_id_from_name(self._study.study_name)
        self._open: dict[int, int] = {}  # Optuna's ids, by our numbers

    def draw(self, sampler: BaseSampler) -> dict[str, Any]:
        """A point of the space. It is no trial until it is added."""
        self._study.sampler = sampler
        trial = self._study.ask(self._distributions)
        self._study.tell(trial, state=TrialState.FAIL)  # samplers ignore it
        return {key: _decode(domain, trial.params[key]) for key, domain in self._space.items()}

    def add(self, trial: Trial) -> None:
        chosen = trial.proposal.chosen
        running = FrozenTrial(
            number=-1,
            trial_id=-1,
            state=TrialState.RUNNING,
            value=None,
            datetime_start=datetime.now(),
            datetime_complete=None,
            params={key: _encode(self._space[key], value) for key, value in chosen.items()},
            distributions={key: self._distributions[key] for key in chosen},
            user_attrs={"trial": trial.number},
            system_attrs={},
            intermediate_values={},
        )
        self._open[trial.number] = self._storage.create_new_trial(self._study_id, running)

    def tell(self, trial: Trial) -> None:
        """How a trial has ended, if it has, and if that is news."""
        if trial.status == "running" or trial.number not in self._open:
            return
        trial_id = self._open.pop(trial.number)
        search = self._search
        if trial.status == "done":
            runs = ranking.done_runs(trial, search.trial_seeds)
            values = ranking.means(runs, search.objective)
            self._storage.set_trial_state_values(trial_id, TrialState.COMPLETE, values)
            return
        # TPE would ignore the state FAIL. A trial that is pruned with no value ranks below all.
        epoch = min(trial.pruned_at or 0, trial.epochs)
        if epoch and len(search.objective) == 1:  # Optuna takes no such value for several
            value = pruning.mean_at(trial, search, pruning.watched_metric(search) or MAIN, epoch)
            self._storage.set_trial_intermediate_value(trial_id, epoch, value)
        self._storage.set_trial_state_values(trial_id, TrialState.PRUNED)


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
