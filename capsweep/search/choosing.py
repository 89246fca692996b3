"""The next job and the pick, as functions of the curves so far.

A search opens with one whole run, and a few short ones. From then on each job is the one that is
worth most: a new config, a paused run, or another seed. Only finished runs can show how far early
ranks are to be trusted, so some of the budget always goes to finishing runs.

Shapes: t trials, m runs, d settings, k rungs.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from capsweep.search import proposals
from capsweep.search.cube import Array, Cube
from capsweep.search.curves import Curve, History, Job, Point
from capsweep.search.model import NEW_RUN, CurveModel
from capsweep.search.stages import Stages
from capsweep.search.worth import Appraiser

_OPENING_TRIALS = 9
_CONTENDERS = 30  # the trials that may be resumed, or get another seed
_CAUTION = 0.5  # of an estimate's standard deviation
_FINISHED_SHARE = 0.2  # of the training, besides the first two finished runs


@dataclass(frozen=True)
class Rules:
    """The arguments of a `Search`. `budget` is in epochs."""

    cube: Cube
    stages: Stages
    budget: int
    seed: int
    starts: Sequence[Point]
    trials: float
    finalists: int
    finalist_seeds: int
    identify: Callable[[Point], Hashable | None]


class _Offer(NamedTuple):
    worth: float
    job: Job


class _Continuation(NamedTuple):
    """More training for a trial: of one of its runs, or of a new one."""

    trial: int
    seed: int
    run: int
    start: int


class Chooser:
    def __init__(self, rules: Rules, history: History) -> None:
        self._rules = rules
        self._history = history
        self._epochs = rules.stages.epochs
        self._epochs_left = rules.budget - history.epochs

    @cached_property
    def model(self) -> CurveModel | None:
        """`None` until some run has a result."""
        stages = self._rules.stages
        for curve in self._history.curves:
            if any(map(math.isfinite, stages.errors(curve))):
                return CurveModel(self._rules.cube, stages, self._place_td, self._history.curves)
        return None

    def pick(self) -> Point | None:
        """A short run can mislead, so it is the best of the finished ones, if there are any.

        The model can be wrong too, so a trial's own results count as much as its estimate.
        """
        working = self._history.working()
        results = defaultdict(list)
        for curve in working:
            if curve.ended or len(curve.errors) >= self._epochs:
                results[curve.trial].append(curve.errors[-1])
        if self.model is None or not results:
            leader = self._leader(working)
            return None if leader is None else self._history.configs[leader.trial]
        estimate_t = self.model.as_errors(self._standing_t)
        standings = {}
        for trial, errors in results.items():
            standings[trial] = (self._failures[trial], estimate_t[trial] + fmean(errors))
        return self._history.configs[min(standings, key=standings.__getitem__)]

    def next_job(self) -> Job | None:
        if self._epochs_left <= 0 or self._waits_for_finished_runs():
            return None
        return self._reference_job() or self._opening_job() or self._modelled_job()

    @cached_property
    def _place_td(self) -> Array:
        return self._rules.cube.places(self._history.configs)

    def _reference_job(self) -> Job | None:
        """The first start is trained whole, also in a search that has other trials already."""
        if not self._rules.starts:
            return None
        config = self._rules.starts[0]
        if config not in self._history:
            job = Job(config, 0, 0, self._epochs)
            return job if self._first_new([config]) and self._can_afford(job) else None
        curve = self._history.first_curve(config)
        job = Job(config, curve.seed, curve.epochs, self._epochs)
        return job if not curve.ended and not curve.asked_up_to and self._can_afford(job) else None

    def _opening_job(self) -> Job | None:
        """The starts, and then configs that are evenly spread, until a model can be fitted."""
        rules = self._rules
        stop = rules.stages.rungs[0] if self._history.configs else self._epochs
        if stop > self._epochs_left:
            return None
        config = self._first_new(rules.starts)
        if config is None and not self._has_opened():
            config = self._first_new(proposals.evenly_spread(rules.cube, rules.seed))
        return None if config is None else Job(config, 0, 0, stop)

    def _has_opened(self) -> bool:
        rules = self._rules
        most_trials = min(rules.trials, rules.budget / rules.stages.rungs[0])
        has_enough = len(self._history.configs) >= min(_OPENING_TRIALS, most_trials / 2)
        return has_enough and len(self._history.working()) >= 2

    def _modelled_job(self) -> Job | None:
        if self.model is None:
            return None
        rungs = self._rules.stages.rungs
        is_the_last_chance = self._epochs_left < self._epochs + rungs[0]
        job = None
        if is_the_last_chance or self._lacks_finished_runs():
            job = self._worthiest(self.model, [self._epochs])
        if job is None:
            job = self._worthiest(self.model, rungs)
        return None if job is None else self._unless_the_leader_must_finish(job)

    def _unless_the_leader_must_finish(self, job: Job) -> Job | None:
        """The budget keeps enough for that, or the leader could not be picked."""
        leader = self._leader(self._history.working())
        if leader is None or self._goes_to_its_end(leader):
            return job
        config = self._history.configs[leader.trial]
        finishing = Job(config, leader.seed, leader.epochs, self._epochs)
        if not self._can_afford(finishing) or job.epochs + finishing.epochs <= self._epochs_left:
            return job
        return None if leader.asked_up_to else finishing

    def _leader(self, curves: Sequence[Curve]) -> Curve | None:
        if not curves or self.model is None:
            return None
        standing_t = self._standing_t
        return min(curves, key=lambda curve: (self._failures[curve.trial], standing_t[curve.trial]))

    @cached_property
    def _standing_t(self) -> Array:
        """Each trial's estimate, with a margin against those that are little known."""
        assert self.model is not None
        mean_t, deviation_t = self.model.final(self._place_td)
        return mean_t + _CAUTION * deviation_t

    @cached_property
    def _failures(self) -> Counter[int]:
        """By trial."""
        return Counter(curve.trial for curve in self._history.curves if curve.has_failed)

    def _worthiest(self, model: CurveModel, rungs: Sequence[int]) -> Job | None:
        mean_t, deviation_t = model.final(self._place_td)
        budget, first_rung = self._rules.budget, self._rules.stages.rungs[0]
        appraiser = Appraiser(model, mean_t, rungs, budget, first_rung, self._epochs_left)
        contenders = np.argsort(mean_t - 2 * deviation_t, kind="stable")[:_CONTENDERS]
        offers = self._offers_of_a_new_config(appraiser)
        offers += self._offers_of_trials(appraiser, set(contenders.tolist()))
        possible = [offer for offer in offers if self._can_afford(offer.job)]
        return max(possible, key=lambda offer: offer.worth).job if possible else None

    def _can_afford(self, job: Job) -> bool:
        """If the budget has room for all of `trials`, each of them is sure to be started."""
        rules = self._rules
        untried = 0.0
        if rules.trials * self._epochs <= rules.budget:
            untried = max(rules.trials - len(self._history.configs), 0)
            if job.config not in self._history:
                untried -= 1
        return 0 < job.epochs <= self._epochs_left - untried * rules.stages.rungs[0]

    def _offers_of_a_new_config(self, appraiser: Appraiser) -> list[_Offer]:
        rules = self._rules
        if appraiser.rungs[0] > self._epochs_left or len(self._history.configs) >= rules.trials:
            return []
        rng = np.random.default_rng([rules.seed, len(self._history.configs)])
        leader_td = self._place_td[np.argsort(appraiser.mean_t, kind="stable")]
        promising = proposals.promising(
            rules.cube, lambda places: appraiser.of_new_configs(places).max(axis=0), leader_td, rng
        )
        others = proposals.evenly_spread(rules.cube, rules.seed)
        config = self._first_new(itertools.chain(promising, others))
        if config is None:
            return []
        worth_k = appraiser.of_new_configs(rules.cube.places([config]))[:, 0]
        pairs = zip(worth_k, appraiser.rungs, strict=True)
        return [_Offer(worth, Job(config, 0, 0, rung)) for worth, rung in pairs]

    def _offers_of_trials(self, appraiser: Appraiser, contenders: set[int]) -> list[_Offer]:
        continuations = self._continuations(contenders)
        if not continuations:
            return []
        trial_m, _, run_m, start_m = np.transpose(continuations)
        worth_km = appraiser.of_trials(self._place_td[trial_m], run_m, start_m)
        offers = []
        for one, worth_k in zip(continuations, worth_km.T, strict=True):
            config = self._history.configs[one.trial]
            for worth, rung in zip(worth_k, appraiser.rungs, strict=True):
                if one.seed == 0 or rung == self._epochs:  # another seed is only run to its end
                    offers.append(_Offer(worth, Job(config, one.seed, one.start, rung)))
        return offers

    def _continuations(self, contenders: set[int]) -> list[_Continuation]:
        """A trial gets another seed only once its first has finished."""
        rules = self._rules
        curves = self._history.curves
        seeds = Counter(curve.trial for curve in curves)
        finalists = {trial for trial in seeds if seeds[trial] > 1}
        has_room = rules.finalists > max(len(finalists), 1)
        found = []
        for run, curve in enumerate(curves):
            trial = curve.trial
            if trial not in contenders or trial in self._failures or curve.asked_up_to:
                continue
            is_the_latest = curve.seed == seeds[trial] - 1
            may_be_a_finalist = has_room or trial in finalists
            if not self._goes_to_its_end(curve):
                found.append(_Continuation(trial, curve.seed, run, curve.epochs))
            elif is_the_latest and may_be_a_finalist and curve.seed < rules.finalist_seeds:
                found.append(_Continuation(trial, curve.seed + 1, NEW_RUN, 0))
        return found

    def _goes_to_its_end(self, curve: Curve) -> bool:
        """Whether it has, or is about to."""
        return not curve.has_failed and (curve.ended or curve.epochs >= self._epochs)

    def _lacks_finished_runs(self) -> bool:
        """The second is due after three runs' worth of training, or else half of the budget."""
        spent = self._history.epochs
        if spent < min(3 * self._epochs, self._rules.budget / 2):
            return False
        finished = sum(map(self._goes_to_its_end, self._history.curves))
        return finished < 2 + math.floor(_FINISHED_SHARE * spent / self._epochs)

    def _waits_for_finished_runs(self) -> bool:
        """With many workers, short runs could use up the budget before two runs have finished."""
        if len(self._rules.stages.rungs) == 1 or self._history.epochs < self._rules.budget / 2:
            return False
        whole = list(filter(self._goes_to_its_end, self._history.curves))
        finished = [curve for curve in whole if not curve.asked_up_to]
        return len(finished) < 2 <= len(whole)

    def _first_new(self, configs: Iterable[Point]) -> Point | None:
        if len(self._history.configs) >= self._rules.trials:
            return None
        for config in configs:
            if config not in self._history and self._rules.identify(config) not in self._taken:
                return config
        return None

    @cached_property
    def _taken(self) -> set[Hashable]:
        return {None, *map(self._rules.identify, self._history.configs)}
