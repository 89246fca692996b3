"""Proposing a row's trials under `tpe`, `random` and `grid`, with no config twice."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from capsweep.planning.trials import Trial
from capsweep.search.optuna_study import OptunaStudy
from capsweep.search.screening import Screen, random_point
from capsweep.study.schema import Config
from capsweep.study.space import Domain, every_point
from capsweep.study.study import Variant

_SAMPLER_ATTEMPTS = 3
_RANDOM_ATTEMPTS = 100
# TPE's random trials are a third of all, from 3 to 10, wherever the search ends.
_RANDOM_FIRST = 3
_RANDOM_LATER = range(11, 30, 3)

# Each name under `search.sampler` but `curves` and `grid`, and how to make the sampler from a seed.
SAMPLERS: dict[str, Callable[[int], BaseSampler]] = {
    "tpe": lambda seed: TPESampler(seed=seed, n_startup_trials=_RANDOM_FIRST, constant_liar=True),
    "random": RandomSampler,
}


class Proposer:
    """A proposal depends on `sampler_seed` and the trials before it, and never on the budget.

    The samplers' random state is not stored. A resumed search makes the earlier draws again.
    """

    def __init__(self, variant: Variant, params_of: Callable[[Config], int]) -> None:
        assert variant.search is not None
        self._variant = variant
        self._search = variant.search
        self._screen = Screen(variant, params_of)
        self._starts = set(map(self._screen.identify, variant.starts))

        seed = self._search.sampler_seed % 2**32
        self._study = OptunaStudy(variant.space, self._search)
        self._explorer = RandomSampler(seed ^ 0x5BD1E995)  # a stream that no nearby seed shares
        self._random = random.Random(self._search.sampler_seed)
        self._sampler: BaseSampler | None = None
        if self._search.sampler == "grid":
            self._unvisited = shuffled_points(variant.space, seed)
        else:
            self._sampler = SAMPLERS[self._search.sampler](seed)
            self._unvisited = self._every_point()

        self._seen: set[int] = set()  # the trials that Optuna knows
        self._tried: set[str] = set()  # and the digests of their configs
        self._proposed: set[str] = set()  # by this object
        self._endings: set[str] = set()

    def propose(self, trials: Sequence[Trial]) -> dict[str, Any] | None:
        """The settings of the trial that follows these; `None` if the space is used up."""
        for position, trial in enumerate(trials):
            self._learn(position, trial)
        if len(self._tried) >= self._variant.space_size:
            return None
        points = itertools.chain(self._variant.starts, self._draws(len(trials)), self._unvisited)
        chosen = self._first_new(points)
        if chosen is not None:
            self._proposed.add(self._variant.config(chosen).digest())
        return chosen

    def _learn(self, position: int, trial: Trial) -> None:
        if trial.number not in self._seen:
            digest = trial.proposal.config.digest()
            if digest not in self._proposed and digest not in self._starts:
                self._first_new(self._draws(position))  # make the draws that led to it
            self._seen.add(trial.number)
            self._tried.add(digest)
            self._study.add(trial)
        if trial.status != "running":
            self._endings.add(trial.status)
            self._study.tell(trial)

    def _draws(self, position: int) -> Iterator[dict[str, Any]]:
        if self._sampler is None:
            return
        sampler = self._explorer if self._explores(position) else self._sampler
        attempts = _SAMPLER_ATTEMPTS if self._search.max_params is None else 4 * _SAMPLER_ATTEMPTS
        for _ in range(attempts):
            yield self._study.draw(sampler)
        for _ in range(_RANDOM_ATTEMPTS):
            yield random_point(self._variant.space, self._random)

    def _explores(self, position: int) -> bool:
        """While every trial has failed, TPE would take one of them for the best."""
        if self._search.sampler != "tpe" or position < _RANDOM_FIRST:
            return False
        return position in _RANDOM_LATER or self._endings == {"failed"}

    def _first_new(self, points: Iterator[dict[str, Any]]) -> dict[str, Any] | None:
        for point in points:
            digest = self._screen.identify(point)
            if digest is not None and digest not in self._tried and digest not in self._proposed:
                return point
        return None

    def _every_point(self) -> Iterator[dict[str, Any]]:
        """Only needed, and only listed, when draws keep landing on configs already tried."""
        space = self._variant.space
        axes = {key: domain.values for key, domain in space.items() if domain.values is not None}
        if len(axes) == len(space):
            yield from every_point(space, axes)


_MOST_SHUFFLED = 10**7


def shuffled_points(space: Mapping[str, Domain], seed: int) -> Iterator[dict[str, Any]]:
    """In the order of Optuna's `GridSampler`, which holds every point in memory.

    A grid that is too large to shuffle is drawn from without end, so a point may come twice.
    """
    axes = {key: space[key].values or () for key in sorted(space, reverse=True)}
    for index in _order(math.prod(map(len, axes.values())), seed):
        point = {}
        for key, values in axes.items():
            index, place = divmod(index, len(values))
            point[key] = values[place]
        yield {key: point[key] for key in space}


def _order(size: int, seed: int) -> Iterator[int]:
    if size <= _MOST_SHUFFLED:
        indices = np.arange(size, dtype=np.int32)
        np.random.RandomState(seed).shuffle(indices)
        return map(int, indices)
    rng = random.Random(seed)
    return iter(lambda: rng.randrange(size), None)
