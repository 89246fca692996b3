"""Optuna's proposals for one variant, with none twice and none over `search.max_params`."""

import itertools
import json
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from capsweep.errors import InputError
from capsweep.search.trials import OptunaTrials, Outcome, chosen_of
from capsweep.study.schema import Config
from capsweep.study.space import Domain
from capsweep.study.study import Variant

_SAMPLER_ATTEMPTS = 3
_RANDOM_ATTEMPTS = 100
# TPE's random trials are a third of all, from 3 to 10, wherever the search ends.
_RANDOM_FIRST = 3
_RANDOM_LATER = range(11, 30, 3)


class Proposals:
    """A proposal depends on `sampler_seed` and the trials before it, and never on the budget.

    The samplers' random state is not stored. A resumed search makes the earlier draws again.
    """

    def __init__(
        self,
        variant: Variant,
        earlier: Iterable[Mapping[str, Any]],
        params_of: Callable[[Config], int],
    ) -> None:
        assert variant.search is not None
        self.variant, self.settings, self.params_of = variant, variant.search, params_of
        self._check_that_something_fits()
        seed = self.settings.sampler_seed % 2**32
        self.trials = OptunaTrials(variant, InMemoryStorage())
        self.sampler: BaseSampler = RandomSampler(seed)
        if self.settings.sampler == "tpe":
            self.sampler = TPESampler(seed=seed, n_startup_trials=_RANDOM_FIRST, constant_liar=True)
        self.explorer = RandomSampler(seed ^ 0x5BD1E995)  # a stream that no nearby seed shares
        self.random = random.Random(self.settings.sampler_seed)
        self.tried = {variant.config(chosen).digest() for chosen in earlier}
        self.opened: set[str] = set()  # those of `tried` that the search has come to
        self.digests: dict[str, str | None] = {}
        self.endings: set[str] = set()
        grid = self.settings.sampler == "grid"
        self.unvisited = shuffled_points(variant.space, seed) if grid else self._every_point()

    def propose(self, place: int) -> dict[str, Any] | None:
        """The settings of the trial at this place in the search; `None` if the space is used up."""
        if len(self.tried) >= self.variant.space_size:
            return None
        draws = itertools.chain(self._draws(place), self.unvisited)
        chosen = next((one for one in draws if self._is_new(one, self.tried)), None)
        if chosen is not None:
            self.tried.add(self.variant.config(chosen).digest())
        return chosen

    def replay(self, place: int) -> None:
        """Make the draws that led to an earlier trial, whatever trials have followed it.

        They give another config if trials ran in parallel, or if the space has changed since.
        """
        for drawn in self._draws(place):
            if self._is_new(drawn, self.opened):
                return

    def open(self, number: int, chosen: Mapping[str, Any]) -> None:
        self.opened.add(self.variant.config(chosen).digest())
        self.trials.add(number, chosen)

    def close(self, number: int, outcome: Outcome) -> None:
        self.endings.add(outcome.status)
        self.trials.close(number, outcome)

    def _draws(self, place: int) -> Iterator[dict[str, Any]]:
        if self.settings.sampler == "grid":
            return
        study, space = self.trials.study, self.variant.space
        study.sampler = self.explorer if self._explores(place) else self.sampler
        for _ in range(_SAMPLER_ATTEMPTS * (1 if self.settings.max_params is None else 4)):
            trial = study.ask(self.trials.distributions)
            study.tell(trial, state=TrialState.FAIL)  # samplers ignore it; `open` adds a real one
            yield chosen_of(space, trial.params)
        for _ in range(_RANDOM_ATTEMPTS):
            yield {key: domain.draw(self.random) for key, domain in space.items()}

    def _explores(self, place: int) -> bool:
        """While every trial has failed, TPE would take one of them for the best."""
        if self.settings.sampler != "tpe" or place < _RANDOM_FIRST:
            return False
        return place in _RANDOM_LATER or self.endings == {"failed"}

    def _is_new(self, chosen: Mapping[str, Any], known: set[str]) -> bool:
        if (point := json.dumps(chosen)) not in self.digests:
            self.digests[point] = None
            with suppress(InputError):  # a combination in a space too vast to check beforehand
                config, most = self.variant.config(chosen), self.settings.max_params
                if most is None or self._size(config) <= most:
                    self.digests[point] = config.digest()
        return (digest := self.digests[point]) is not None and digest not in known

    def _size(self, config: Config) -> int:
        """A model that cannot be built counts as small, so that its run reports the cause."""
        try:
            return self.params_of(config)
        except InputError:
            raise
        except (Exception, SystemExit):  # a user's model may raise anything
            return 0

    def _check_that_something_fits(self) -> None:
        if (most := self.settings.max_params) is None:
            return
        space, rng, sizes = self.variant.space, random.Random(0), []
        lowest = {key: domain.extremes()[0] for key, domain in space.items()}
        draws = ({k: space[k].draw(rng) for k in space} for _ in range(_RANDOM_ATTEMPTS))
        for chosen in itertools.chain([lowest], draws):
            with suppress(InputError):
                sizes.append(self._size(self.variant.config(chosen)))
                if sizes[-1] <= most:
                    return
        raise InputError(
            f"search.max_params is {most:,}, but the smallest model found in the "
            f"space of {self.variant.name} has {min(sizes, default=0):,}"
        )

    def _every_point(self) -> Iterator[dict[str, Any]]:
        """Only needed, and only listed, when draws keep landing on configs already tried."""
        values = [domain.values for domain in self.variant.space.values()]
        if None not in values:
            for point in itertools.product(*(listed or () for listed in values)):
                yield dict(zip(self.variant.space, point, strict=True))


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
