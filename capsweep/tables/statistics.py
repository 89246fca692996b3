"""Means over seeds, t intervals, Welch's test and Holm's correction. NaN stands for unknown."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from scipy.special import stdtr, stdtrit


class Sample(NamedTuple):
    """`std` is the sample deviation, which one value does not have."""

    n: int
    mean: float
    std: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        if (n := len(values)) < 2:
            return cls(n, values[0] if values else math.nan, math.nan)
        if min(values) == max(values):  # exactly, so that equal seeds tie with equal seeds
            return cls(n, values[0], 0.0)
        mean = math.fsum(values) / n
        return cls(n, mean, math.hypot(*(value - mean for value in values)) / math.sqrt(n - 1))

    def margin(self, confidence: float = 0.95) -> float:
        """Half the width of the t interval about the mean."""
        if self.n < 2:
            return math.nan
        return _quantile(self.n - 1, confidence) * self.std / math.sqrt(self.n)


class Difference(NamedTuple):
    """One mean less another, its interval, and the two-sided p-value."""

    value: float
    low: float
    high: float
    p: float


def welch(one: Sample, other: Sample, confidence: float = 0.95) -> Difference:
    """With a single value on either side, only the difference is known."""
    value = one.mean - other.mean
    if min(one.n, other.n) < 2:
        return Difference(value, math.nan, math.nan, math.nan)
    errors = [side.std / math.sqrt(side.n) for side in (one, other)]
    if not (error := math.hypot(*errors)):
        return Difference(value, value, value, float(value == 0))
    shares = [(own / error) ** 4 for own in errors]
    freedom = 1 / (shares[0] / (one.n - 1) + shares[1] / (other.n - 1))
    margin = _quantile(freedom, confidence) * error
    return Difference(value, value - margin, value + margin, _p(freedom, value / error))


def p_of_a_gap(one: Sample, other: Sample) -> float:
    """Welch's, except that a single value is taken to have the other side's deviation."""
    few, many = sorted((one, other))
    if few.n > 1 or many.n < 2:
        return welch(one, other).p
    if not many.std:
        return float(few.mean == many.mean)
    return _p(many.n - 1, (few.mean - many.mean) / (many.std * math.sqrt(1 + 1 / many.n)))


def holm(ps: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the same order. A NaN stays one, and does not count as a test."""
    order = sorted((index for index, p in enumerate(ps) if not math.isnan(p)), key=ps.__getitem__)
    adjusted, highest = list(ps), 0.0
    for rank, index in enumerate(order):
        adjusted[index] = highest = min(1.0, max(highest, (len(order) - rank) * ps[index]))
    return adjusted


@lru_cache(maxsize=256)
def _quantile(freedom: float, confidence: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))


def _p(freedom: float, t: float) -> float:
    return float(2 * stdtr(freedom, -abs(t)))
