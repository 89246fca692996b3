"""The default search, as an object to ask and tell. It trains nothing and stores nothing."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from capsweep.errors import InputError
from capsweep.search import choosing, proposals
from capsweep.search.choosing import Option
from capsweep.search.cube import Array, Cube
from capsweep.search.curves import Curve, Stages
from capsweep.search.knobs import P
from capsweep.search.model import CurveModel
from capsweep.study.space import Choices, Domain, Range, active, check_conditions, parse_domain

Point = dict[str, Any]
_CONTENDERS = 30  # the trials that may be resumed, or get another seed


@dataclass(frozen=True)
class Job:
    """Train `config` with `seed`, from the end of epoch `start` to the end of epoch `stop`."""

    config: Point
    seed: int
    start: int
    stop: int


class Search:
    """Finds the config with the lowest error after `epochs`, for `budget` whole runs' training.

    `start` has configs to try first, and `trials` limits the number of configs. At most `finalists`
    of them get up to `finalist_seeds` more seeds. Without `pauses`, each run goes to its end.
    `identify` tells which points are one config, and gives `None` for one that may not be trained.

    Its choices depend on nothing but these arguments and the curves that it has been given.
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        epochs: int,
        budget: float,
        seed: int = 0,
        *,
        start: Iterable[Mapping[str, Any]] = (),
        trials: int | None = None,
        finalists: int = 3,
        finalist_seeds: int = 2,
        pauses: bool = True,
        identify: Callable[[Point], Hashable | None] | None = None,
    ) -> None:
        self._cube = Cube(_parsed(space))
        self._epochs = epochs
        self._budget = budget
        self._seed = seed
        self._starts = [active(self._cube.space, dict(point)) for point in start]
        self._most_trials = trials or math.inf
        self._finalists = finalists
        self._finalist_seeds = finalist_seeds
        self._identify = identify or _as_text
        self._stages = Stages(epochs, pauses)
        self._configs: list[Point] = []  # by trial
        self._trial_of: dict[str, int] = {}  # by a config's text
        self._curves: dict[tuple[int, int], Curve] = {}  # by trial and seed

    @property
    def spent(self) -> float:
        """In whole runs, with the jobs that are out."""
        return self._epochs_spent() / self._epochs

    @property
    def best(self) -> Point | None:
        """The trial with the lowest estimate, with a margin against those that are little known."""
        model = self._model()
        if model is None:
            return None
        mean_t, deviation_t = model.final(self._places())
        standing_t = mean_t + P["kappa"] * deviation_t
        curves = self._curves.values()
        failures = Counter(curve.trial for curve in curves if curve.has_failed)
        working = [curve.trial for curve in curves if curve.errors and not curve.has_failed]
        if not working:
            return None
        trial = min(working, key=lambda trial: (failures[trial], standing_t[trial]))
        return dict(self._configs[trial])

    def ask(self) -> Job | None:
        """`None` if there is nothing to offer now. If no job is out, the search is then over."""
        job = self._opening_job() or self._modelled_job()
        if job is not None:
            self._curve(job.config, job.seed).asked_up_to = job.stop
        return job

    def tell(self, job: Job, errors: Iterable[float]) -> None:
        """One value for each of the job's epochs. With fewer, the run has ended early."""
        errors = list(errors)
        curve = self._curves[self._trial_of[_as_text(job.config)], job.seed]
        curve.asked_up_to = None
        curve.ended = len(errors) < job.stop - job.start
        curve.extend(errors)

    def restore(
        self,
        config: Mapping[str, Any],
        seed: int,
        errors: Iterable[float],
        ended: bool = False,
        asked_up_to: int | None = None,
    ) -> None:
        """Add a run from elsewhere, with its curve so far. A job for it may be out."""
        curve = self._curve(config, seed)
        curve.errors = []
        curve.ended = ended
        curve.asked_up_to = asked_up_to
        curve.extend(list(errors)[: self._epochs])

    def draws(self, configs: Sequence[Mapping[str, Any]], count: int) -> Array:
        """What these configs' final errors may be, as a mean over seeds. A row is one draw."""
        model = self._model()
        if model is None:
            raise InputError("no run has a result yet")
        rng = np.random.default_rng(self._seed)
        return model.draws(self._cube.places(configs), count, rng)

    def _opening_job(self) -> Job | None:
        """The starts, and then configs that are evenly spread, until a model can be fitted."""
        rungs = self._stages.rungs
        stop = rungs[min(P["first"], len(rungs) - 1)]
        if not self._configs and P["first_full"]:
            stop = self._epochs
        if len(self._configs) >= self._most_trials or stop > self._epochs_left():
            return None
        config = self._first_new(self._starts)
        if config is None and not self._knows_enough():
            config = self._first_new(self._evenly_spread())
        return None if config is None else Job(config, 0, 0, stop)

    def _knows_enough(self) -> bool:
        wanted = min(
            P["design"],
            self._most_trials / 2,
            self._budget * self._epochs / self._stages.rungs[0] / 3,
        )
        working = [
            curve for curve in self._curves.values() if curve.errors and not curve.has_failed
        ]
        return len(self._configs) >= wanted and len(working) >= 2

    def _modelled_job(self) -> Job | None:
        model = self._model()
        if model is None or self._epochs_left() <= 0:
            return None
        configs = list(self._configs)
        place_td = self._places()
        options = self._options_among_the_trials(model.final(place_td))
        new = self._new_config(model, place_td)
        if new is not None:
            options += self._options_of(len(configs), 0, len(self._curves), 0)
            configs.append(new)
            place_td = np.concatenate([place_td, self._cube.places([new])])

        whole = [option for option in options if option.stop == self._epochs]
        if whole and self._lacks_finished_runs():
            options = whole
        if not options:
            return None
        gain_m = choosing.gains(options, model, self._stages, place_td, len(self._configs))
        option = choosing.most_gainful(options, gain_m)
        return Job(dict(configs[option.trial]), option.seed, option.start, option.stop)

    def _lacks_finished_runs(self) -> bool:
        """Only they can show how far early ranks are to be trusted."""
        finished = 0
        for curve in self._curves.values():
            if not curve.has_failed and (curve.ended or curve.epochs == self._epochs):
                finished += 1
        if P.get("after", 0) > self.spent:
            return False
        return finished < math.floor(P["base"] + P["share"] * self.spent)

    def _options_among_the_trials(self, finals: tuple[Array, Array]) -> list[Option]:
        mean_t, deviation_t = finals
        contenders = set(np.argsort(mean_t - 2 * deviation_t)[:_CONTENDERS].tolist())
        seeds = Counter(trial for trial, _ in self._curves)
        finalists = {trial for trial in seeds if seeds[trial] > 1}
        has_room = self._finalists > max(len(finalists), 1)
        contenders -= {curve.trial for curve in self._curves.values() if curve.has_failed}
        options = []
        for run, curve in enumerate(self._curves.values()):
            if curve.trial not in contenders or curve.asked_up_to:
                continue
            if not curve.ended and curve.epochs < self._epochs:
                options += self._options_of(curve.trial, curve.seed, run, curve.epochs)
            elif curve.seed + 1 == seeds[curve.trial] <= self._finalist_seeds:
                if has_room or curve.trial in finalists:
                    options += self._options_of(curve.trial, curve.seed + 1, len(self._curves), 0)
        return options

    def _options_of(self, trial: int, seed: int, run: int, start: int) -> list[Option]:
        """Up to each rung that the budget allows. Another seed is only of use if it finishes."""
        rungs = self._stages.rungs[P["first"] :] if seed == 0 else [self._epochs]
        furthest = start + self._epochs_left()
        return [Option(trial, seed, run, start, rung) for rung in rungs if start < rung <= furthest]

    def _new_config(self, model: CurveModel, tried_td: Array) -> Point | None:
        if len(self._configs) >= self._most_trials or self._stages.rungs[0] > self._epochs_left():
            return None
        rng = np.random.default_rng([self._seed, len(self._configs)])
        mean_t, _ = model.final(tried_td)
        rung_s = np.array(self._stages.rungs)
        allowed_s = rung_s <= self._epochs_left()
        if self._lacks_finished_runs() and allowed_s[-1]:
            allowed_s[:-1] = False

        def worth(place_md):
            mean_m, shift_sm = model.outlook(place_md, len(self._curves))
            gain_sm = proposals.expected_gain(mean_m, shift_sm * P["bold"], mean_t.min() - P["xi"])
            return (gain_sm / rung_s[:, None] ** P["power"])[allowed_s].max(axis=0)

        places = proposals.promising(self._cube, worth, tried_td[np.argsort(mean_t)], rng)
        return self._first_new(
            itertools.chain(map(self._cube.config, places), self._evenly_spread())
        )

    def _evenly_spread(self) -> Iterable[Point]:
        return map(self._cube.config, proposals.evenly_spread(self._cube, self._seed))

    def _first_new(self, configs: Iterable[Point]) -> Point | None:
        taken = None
        for config in configs:
            if _as_text(config) in self._trial_of:
                continue
            if taken is None:
                taken = {None, *map(self._identify, self._configs)}
            if self._identify(config) not in taken:
                return config
        return None

    def _model(self) -> CurveModel | None:
        curves = list(self._curves.values())
        for curve in curves:
            if any(map(math.isfinite, self._stages.values(curve))):
                return CurveModel(self._cube, self._stages, self._places(), curves)
        return None

    def _places(self) -> Array:
        return self._cube.places(self._configs)

    def _curve(self, config: Mapping[str, Any], seed: int) -> Curve:
        """It is made if there is none."""
        text = _as_text(config)
        if text not in self._trial_of:
            self._trial_of[text] = len(self._configs)
            self._configs.append(dict(config))
        trial = self._trial_of[text]
        return self._curves.setdefault((trial, seed), Curve(trial, seed))

    def _epochs_spent(self) -> int:
        return sum(max(curve.epochs, 1) for curve in self._curves.values())

    def _epochs_left(self) -> int:
        return math.floor(self._budget * self._epochs + 1e-9) - self._epochs_spent()


def _as_text(config: Mapping[str, Any]) -> str:
    return json.dumps(dict(config), sort_keys=True, default=repr)


def _parsed(space: Mapping[str, Any]) -> dict[str, Domain]:
    domains = {}
    for key, given in space.items():
        if isinstance(given, Choices | Range):
            domains[key] = given
        else:
            domains[key] = parse_domain(given, lambda value: value)
    check_conditions(domains)
    return domains
