"""The points of a grid in shuffled order, without listing them."""

import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from capsweep.study.space import Domain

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
