"""What a search's model says of the final objective, around the search's pick."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from capsweep.metrics import HIGHER
from capsweep.search.searcher import Search
from capsweep.study.space import Choices, Domain, active, all_conditions

Point = dict[str, Any]
Draws = NDArray[np.float64]

FEWEST_TRIALS = 6  # with a result, for an estimate to be worth showing
_DRAWS = 2000
_STEPS = 21  # along a range


class Estimate(NamedTuple):
    """A posterior's median, and its central 95% interval."""

    value: float
    low: float
    high: float

    def widened_to(self, margin: float) -> "Estimate":
        """With at least this much of the interval on each side."""
        low = min(self.low, self.value - margin)
        return Estimate(self.value, low, max(self.high, self.value + margin))


@dataclass(frozen=True)
class Effect:
    """The objective at some of a setting's values, with the others held.

    `spread` is by how much the value that looks worst is worse than the one that looks best.
    """

    values: list[Any]
    estimates: list[Estimate]
    spread: Estimate


@dataclass(frozen=True)
class Estimates:
    """Everything is in the objective's own units, and within its `limits`."""

    search: Search
    space: Mapping[str, Domain]
    pick: Point
    tried: Mapping[int, Point]  # by trial
    direction: int
    limits: tuple[float, float] = (-math.inf, math.inf)

    @property
    def lacks_some_settings(self) -> bool:
        """Whether the pick does, since their `when` is not met."""
        return self.pick.keys() != self.space.keys()

    def at(self, points: Sequence[Point]) -> list[Estimate]:
        return _summaries(self._objectives(points))

    def gain_over(self, point: Point) -> Estimate:
        """By how much the pick is better."""
        costs = self._as_costs(self._objectives([self.pick, point]))
        return _excess(costs, 1, 0)

    def effect(self, key: str) -> Effect:
        held = self._held([key])
        values = values_across(self.space[key])
        objectives = self._objectives([held | {key: value} for value in values])
        costs = self._as_costs(objectives)
        typical = np.median(costs, axis=0)
        spread = _excess(costs, int(typical.argmax()), int(typical.argmin()))
        return Effect(values, _summaries(objectives), spread)

    def surface(self, across: str, up: str) -> list[list[Estimate]]:
        """Over `values_across` both settings, with a row for each value of `up`."""
        held = self._held([across, up])
        columns = values_across(self.space[across])
        points = []
        for y in values_across(self.space[up]):
            points += [held | {across: x, up: y} for x in columns]
        cells = self.at(points)
        return [cells[start : start + len(columns)] for start in range(0, len(cells), len(columns))]

    def moved_for(self, keys: Sequence[str]) -> Point:
        """The settings that must leave the pick's values, for the `when` of these to be met."""
        moved = {}
        for key in keys:
            for other, allowed in all_conditions(self.space, key).items():
                if other not in self.pick or self.pick[other] not in allowed:
                    moved[other] = allowed[0]
        return moved

    def _held(self, keys: Sequence[str]) -> Point:
        return self._whole_pick | self.moved_for(keys)

    @cached_property
    def _whole_pick(self) -> Point:
        """A setting that the pick lacks is as in the best trial that has it, or else mid-range."""
        whole = {}
        for key, domain in self.space.items():
            values = values_across(domain)
            whole[key] = values[len(values) // 2]
        if self.lacks_some_settings:
            tried = list(self.tried.values())
            typical = np.median(self._as_costs(self._objectives(tried)), axis=0)
            for worst_first in np.argsort(-typical):
                whole |= tried[worst_first]
        return whole | self.pick

    def _objectives(self, points: Sequence[Point]) -> Draws:
        """Joint draws, with a column for each point."""
        costs = self.search.draws([active(self.space, point) for point in points], _DRAWS)
        return self._as_costs(costs).clip(*self.limits)

    def _as_costs(self, draws: Draws) -> Draws:
        """Lower is better. It is its own inverse."""
        return -draws if self.direction == HIGHER else draws


def values_across(domain: Domain) -> list[Any]:
    """All listed values, numbers in order; or some that are evenly spread on a range's scale."""
    if isinstance(domain, Choices):
        are_numbers = all(isinstance(value, int | float) for value in domain.values)
        return sorted(domain.values) if are_numbers else list(domain.values)
    spread = np.geomspace if domain.log else np.linspace
    values = [domain.nearest(float(value)) for value in spread(domain.low, domain.high, _STEPS)]
    return list(dict.fromkeys(values))


def _summaries(draws: Draws) -> list[Estimate]:
    quantiles = np.quantile(draws, [0.5, 0.025, 0.975], axis=0)
    return [Estimate(*column) for column in quantiles.T.tolist()]


def _excess(costs: Draws, column: int, over: int) -> Estimate:
    return _summaries(costs[:, [column]] - costs[:, [over]])[0]
