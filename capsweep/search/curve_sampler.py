"""The default search as an Optuna sampler. One of Optuna's trials is one job.

Its parameters are the config, the seed, and the epochs from which and to which to train. A job's
errors, and whether its run has ended, are attributes.
"""

from collections.abc import Mapping
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from capsweep.search.choosing import Chooser, Rules
from capsweep.search.curves import History, Job
from capsweep.search.optuna_terms import decode, distribution, encode
from capsweep.study.space import active, first_point

ERRORS = "errors"
ENDED = "ended"
_SEED, _START, _STOP = "job: seed", "job: start", "job: stop"


class CurveSampler(BaseSampler):
    """It has no state of its own. With nothing to offer, it gives a job of no epochs."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._space = rules.cube.space
        self.distributions = {key: distribution(domain) for key, domain in self._space.items()}
        self.distributions[_SEED] = IntDistribution(0, 2**32)
        self.distributions[_START] = IntDistribution(0, rules.stages.epochs)
        self.distributions[_STOP] = IntDistribution(0, rules.stages.epochs)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        job = Chooser(self._rules, self.history(study)).next_job()
        return self.params(job or Job(first_point(self._space), 0, 0, 0))

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Any value, for a setting whose `when` is not met."""
        domain = self._space[param_name]
        return encode(domain, domain.extremes()[0])

    def params(self, job: Job) -> dict[str, Any]:
        params = {key: encode(self._space[key], value) for key, value in job.config.items()}
        return params | {_SEED: job.seed, _START: job.start, _STOP: job.stop}

    def job(self, params: Mapping[str, Any]) -> Job:
        point = {}
        for key, domain in self._space.items():
            if key in params:
                point[key] = decode(domain, params[key])
        return Job(active(self._space, point), params[_SEED], params[_START], params[_STOP])

    def history(self, study: Study) -> History:
        history = History()
        for trial in study.get_trials(deepcopy=False):
            if not trial.params.get(_STOP):  # it is being asked for, or was no job
                continue
            job = self.job(trial.params)
            curve = history.curve(job.config, job.seed)
            curve.asked_up_to = job.stop if trial.state == TrialState.RUNNING else None
            curve.ended = trial.user_attrs.get(ENDED, False)
            curve.extend(trial.user_attrs.get(ERRORS, []))
        return history
