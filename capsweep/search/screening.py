"""Which points of a row's space may be trained, and which of them are one config."""

import json
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from capsweep.errors import InputError
from capsweep.messages import say_once
from capsweep.study.schema import Config
from capsweep.study.space import Domain, first_point
from capsweep.study.study import Variant

_SIZES_DRAWN = 100


class Screen:
    """Raises `InputError` if no config that it finds is within `search.max_params`."""

    def __init__(self, variant: Variant, params_of: Callable[[Config], int]) -> None:
        assert variant.search is not None
        self._variant = variant
        self._most_params = variant.search.max_params
        self._params_of = params_of
        self._digests: dict[str, str | None] = {}  # by point
        self._sizes: dict[str, int] = {}  # by a model's shape
        self._check_that_something_fits()
        for number, point in enumerate(variant.starts, 1):
            self.warn_if_refused(point, f"entry {number} of search.start")

    def identify(self, point: Mapping[str, Any]) -> str | None:
        """The digest of its config; `None` if that is invalid, or too large."""
        text = json.dumps(point)
        if text not in self._digests:
            self._digests[text] = None
            with suppress(InputError):  # a combination in a space too vast to check beforehand
                config = self._variant.config(point)
                if self._most_params is None or self._size(config) <= self._most_params:
                    self._digests[text] = config.digest()
        return self._digests[text]

    def warn_if_refused(self, point: Mapping[str, Any], what: str) -> None:
        if self.identify(point) is None:
            reason = "is no valid config"
            with suppress(InputError):
                size = self._size(self._variant.config(point))
                reason = f"has {size:,} parameters, over search.max_params"
            say_once(f"Warning: {self._variant.name} does not try {what}, which {reason}")

    def _size(self, config: Config) -> int:
        """A model that cannot be built counts as small, so that its run reports the cause."""
        shape = config.model_shape()
        if shape not in self._sizes:
            try:
                self._sizes[shape] = self._params_of(config)
            except InputError:
                raise
            except (Exception, SystemExit):  # a user's model may raise anything
                return 0
        return self._sizes[shape]

    def _check_that_something_fits(self) -> None:
        most = self._most_params
        if most is None:
            return
        space = self._variant.space
        rng = random.Random(0)
        points = [first_point(space)]
        points += [random_point(space, rng) for _ in range(_SIZES_DRAWN)]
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


def random_point(space: Mapping[str, Domain], rng: random.Random) -> dict[str, Any]:
    return {key: domain.draw(rng) for key, domain in space.items()}
