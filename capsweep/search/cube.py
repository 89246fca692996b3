"""A space as the unit cube, in which the model measures distances.

Shapes: n points, d settings, f features.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.study.space import Choices, Domain, Range, active

Array = NDArray[np.float64]


class _Line:
    """A range. Its ends are 0 and 1."""

    width = 1

    def __init__(self, domain: Range) -> None:
        self._domain = domain
        self._low, self._high = self._scaled(np.array([domain.low, domain.high], float))

    def place(self, value: Any) -> float:
        return float(self._places(np.array(float(value))))

    def value(self, place: float) -> Any:
        """Rounded, so that the middle of 0.001 to 0.1 is 0.01, and not a config of its own."""
        return self._domain.nearest(float(f"{self._values(np.array(place)):.12g}"))

    def snapped(self, place_n: Array) -> Array:
        domain = self._domain
        if domain.step is None:
            return place_n
        steps_n = np.round((self._values(place_n) - domain.low) / domain.step)
        return self._places(domain.low + steps_n * domain.step)

    def spread(self, uniform_n: Array) -> Array:
        """With few steps, the ends would get half of the others' share."""
        values = self._domain.values
        if values is None or self._domain.log:
            return uniform_n
        return np.floor(uniform_n * len(values)).clip(max=len(values) - 1) / (len(values) - 1)

    def features(self, place_n: Array) -> Array:
        return place_n[:, None]

    def _scaled(self, values: Array) -> Array:
        return np.log(values) if self._domain.log else values

    def _places(self, values: Array) -> Array:
        return (self._scaled(values) - self._low) / (self._high - self._low)

    def _values(self, places: Array) -> Array:
        scaled = self._low + places * (self._high - self._low)
        return np.exp(scaled) if self._domain.log else scaled


class _List:
    """Listed values, evenly spaced. Numbers are in order; others are all equally far apart."""

    def __init__(self, domain: Choices) -> None:
        self._values = list(domain.values)
        self._is_ordered = all(map(_has_a_size, self._values))
        if self._is_ordered:
            self._values.sort(key=np.sum)
        self._last = max(len(self._values) - 1, 1)
        self.width = 1 if self._is_ordered else len(self._values)

    def place(self, value: Any) -> float:
        return self._values.index(value) / self._last

    def value(self, place: float) -> Any:
        return self._values[int(self._indices(np.array(place)))]

    def snapped(self, place_n: Array) -> Array:
        return self._indices(place_n) / self._last

    def spread(self, uniform_n: Array) -> Array:
        return np.floor(uniform_n * len(self._values)) / self._last

    def features(self, place_n: Array) -> Array:
        if self._is_ordered:
            return place_n[:, None]
        return np.eye(self.width)[self._indices(place_n)] / math.sqrt(2)

    def _indices(self, places: Array) -> NDArray[np.intp]:
        return np.minimum(np.round(places * self._last), len(self._values) - 1).astype(np.intp)


def _has_a_size(value: Any) -> bool:
    """A number, or a list of them, such as a model's widths."""
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, int | float) for item in items)


class Cube:
    """A setting whose `when` is not met lies in the middle, so its value makes no difference."""

    def __init__(self, space: Mapping[str, Domain]) -> None:
        self.space = space
        self._axes: dict[str, _Line | _List] = {}
        for key, domain in space.items():
            self._axes[key] = _List(domain) if isinstance(domain, Choices) else _Line(domain)
        widths = [axis.width for axis in self._axes.values()]
        self.settings = len(space)
        self.setting_f = np.repeat(np.arange(self.settings), widths)  # that each feature is of

    def places(self, points: Sequence[Mapping[str, Any]]) -> Array:
        place_nd = np.full((len(points), self.settings), 0.5)
        for row, point in enumerate(points):
            for column, (key, axis) in enumerate(self._axes.items()):
                if key in point:
                    place_nd[row, column] = axis.place(point[key])
        return place_nd

    def point(self, place_d: Array) -> dict[str, Any]:
        """With every setting, whether or not it is active."""
        pairs = zip(self._axes.items(), place_d, strict=True)
        return {key: axis.value(place) for (key, axis), place in pairs}

    def config(self, place_d: Array) -> dict[str, Any]:
        return active(self.space, self.point(place_d))

    def spread(self, uniform_nd: Array) -> Array:
        """Points in which each value of a setting is as likely as the next."""
        pairs = zip(self._axes.values(), uniform_nd.T, strict=True)
        return self.snapped(np.stack([axis.spread(column) for axis, column in pairs], axis=1))

    def snapped(self, place_nd: Array) -> Array:
        """The nearest points that the space has."""
        pairs = zip(self._axes.values(), place_nd.clip(0, 1).T, strict=True)
        return np.stack([axis.snapped(column) for axis, column in pairs], axis=1)

    def features(self, place_nd: Array) -> Array:
        columns = dict(zip(self._axes, place_nd.T, strict=True))
        blocks = []
        for key, axis in self._axes.items():
            is_active_n = self._is_active(key, columns)
            blocks.append(np.where(is_active_n[:, None], axis.features(columns[key]), 0.5))
        return np.concatenate(blocks, axis=1)

    def _is_active(self, key: str, columns: Mapping[str, Array]) -> NDArray[np.bool_]:
        is_active_n = np.ones(len(columns[key]), bool)
        for other, values in self.space[key].when.items():
            wanted = [self._axes[other].place(value) for value in values]
            is_met_n = np.isclose(columns[other][:, None], wanted).any(axis=1)
            is_active_n &= is_met_n & self._is_active(other, columns)
        return is_active_n
