"""Proposing one row's trials, with no config twice and none over `search.max_params`."""

import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from capsweep.errors import InputError
from capsweep.planning.trials import Trial
from capsweep.search.optuna_study import OptunaStudy
from capsweep.study.schema import Config
from capsweep.study.space import Domain
from capsweep.study.study import Variant

_SAMPLER_ATTEMPTS = 3
_RANDOM_ATTEMPTS = 100
# TPE's random trials are a third of all, from 3 to 10, wherever the search ends.
_RANDOM_FIRST = 3
_RANDOM_LATER = range(11, 30, 3)

# Each name under `search.sampler` but `grid`, and how to make the sampler from a seed.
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
        self._params_of = params_of
        self._check_that_something_fits()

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
        self._digests: dict[str, str | None] = {}  # by point; `None` if it is no valid trial

    def propose(self, trials: Sequence[Trial]) -> dict[str, Any] | None:
        """The settings of the trial that follows these; `None` if the space is used up."""
        for position, trial in enumerate(trials):
            self._learn(position, trial)
        if len(self._tried) >= self._variant.space_size:
            return None
        chosen = self._first_new(itertools.chain(self._draws(len(trials)), self._unvisited))
        if chosen is not None:
            self._proposed.add(self._variant.config(chosen).digest())
        return chosen

    def _learn(self, position: int, trial: Trial) -> None:
        if trial.number not in self._seen:
            digest = trial.proposal.config.digest()
            if digest not in self._proposed:  # make the draws that led to it
                self._first_new(self._draws(position))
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
            yield _random_point(self._variant.space, self._random)

    def _explores(self, position: int) -> bool:
        """While every trial has failed, TPE would take one of them for the best."""
        if self._search.sampler != "tpe" or position < _RANDOM_FIRST:
            return False
        return position in _RANDOM_LATER or self._endings == {"failed"}

    def _first_new(self, points: Iterator[dict[str, Any]]) -> dict[str, Any] | None:
        for point in points:
            digest = self._digest_if_valid(point)
            if digest is not None and digest not in self._tried and digest not in self._proposed:
                return point
        return None

    def _digest_if_valid(self, point: Mapping[str, Any]) -> str | None:
        text = json.dumps(point)
        if text not in self._digests:
            self._digests[text] = None
            with suppress(InputError):  # a combination in a space too vast to check beforehand
                config = self._variant.config(point)
                most = self._search.max_params
                if most is None or self._size(config) <= most:
                    self._digests[text] = config.digest()
        return self._digests[text]

    def _size(self, config: Config) -> int:
        """A model that cannot be built counts as small, so that its run reports the cause."""
        try:
            return self._params_of(config)
        except InputError:
            raise
        except (Exception, SystemExit):  # a user's model may raise anything
            return 0

    def _check_that_something_fits(self) -> None:
        most = self._search.max_params
        if most is None:
            return
        space = self._variant.space
        rng = random.Random(0)
        points = [{key: domain.extremes()[0] for key, domain in space.items()}]
        points += [_random_point(space, rng) for _ in range(_RANDOM_ATTEMPTS)]
        sizes = []
        for point in points:
            with suppress(InputError):
                sizes.append(self._size(self._variant.config(point)))
                if sizes[-1] <= most:
                    return
        raise InputError(
            f"search.max_params is {most:,}, but the smallest model found in the "
            f"space of {self._variant.name} has {min(sizes, default=0):,}"
        )

    def _every_point(self) -> Iterator[dict[str, Any]]:
        """Only needed, and only listed, when draws keep landing on configs already tried."""
        space = self._variant.space
        axes = [domain.values for domain in space.values() if domain.values is not None]
        if len(axes) == len(space):
            for point in itertools.product(*axes):
                yield dict(zip(space, point, strict=True))


def _random_point(space: Mapping[str, Domain], rng: random.Random) -> dict[str, Any]:
    return {key: domain.draw(rng) for key, domain in space.items()}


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
