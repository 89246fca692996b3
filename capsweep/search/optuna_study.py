"""A search's trials as an Optuna study in memory, from which a sampler learns."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from capsweep.metrics import HIGHER, MAIN
from capsweep.planning import pruning, ranking
from capsweep.planning.trials import Trial
from capsweep.search.optuna_terms import decode, distribution, encode, quiet_study
from capsweep.study.search_settings import SearchSettings
from capsweep.study.space import Domain


class OptunaStudy:
    """Trials go by our numbers, which Optuna keeps as the attribute `trial`."""

    def __init__(self, space: Mapping[str, Domain], search: SearchSettings) -> None:
        self._space = space
        self._search = search
        self._distributions = {key: distribution(domain) for key, domain in space.items()}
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
        return {key: decode(domain, trial.params[key]) for key, domain in self._space.items()}

    def add(self, trial: Trial) -> None:
        chosen = trial.proposal.chosen
        running = FrozenTrial(
            number=-1,
            trial_id=-1,
            state=TrialState.RUNNING,
            value=None,
            datetime_start=datetime.now(),
            datetime_complete=None,
            params={key: encode(self._space[key], value) for key, value in chosen.items()},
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
