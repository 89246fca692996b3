"""Means over seeds, t intervals, Welch's test and Holm's correction. NaN stands for unknown."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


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


def welch(pairs: Sequence[tuple[Sample, Sample]], confidence: float = 0.95) -> list[Difference]:
    """For each pair. With a single value on either side, only the difference is known."""
    (ns, means, stds), ps = _columns(pairs), _t_tests(pairs, equal_var=False)
    with np.errstate(all="ignore"):  # SciPy gives no interval from summaries
        variances = stds**2 / ns
        freedom = 1 / ((variances / variances.sum(0)) ** 2 / (ns - 1)).sum(0)
        errors = np.sqrt(variances.sum(0))
        margins = np.where(errors == 0, 0, errors * stdtrit(freedom, (1 + confidence) / 2))
    gaps = means[0] - means[1]
    return list(
        map(Difference._make, np.stack([gaps, gaps - margins, gaps + margins, ps], 1).tolist())
    )


def ps_of_gaps(pairs: Sequence[tuple[Sample, Sample]]) -> list[float]:
    """Welch's, except that a single value is taken to have the other side's deviation."""
    singles = [(few._replace(std=0), many) for few, many in map(sorted, pairs)]
    pooled = _t_tests(singles, equal_var=True)
    return np.where(_columns(pairs)[0].min(0) > 1, _t_tests(pairs, False), pooled).tolist()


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


def _columns(pairs: Sequence[tuple[Sample, Sample]]) -> NDArray[np.float64]:
    """[n, mean or deviation; side; pair]."""
    return np.array(pairs, float).reshape(-1, 2, 3).T


def _t_tests(pairs: Sequence[tuple[Sample, Sample]], equal_var: bool) -> NDArray[np.float64]:
    """Seeds that agree exactly on both sides differ for certain, or not at all."""
    from scipy.stats import ttest_ind_from_stats

    ns, means, stds = _columns(pairs)
    with np.errstate(all="ignore"):
        sides = (part[side] for side in (0, 1) for part in (means, stds, ns))
        ps = ttest_ind_from_stats(*sides, equal_var=equal_var).pvalue
    return np.where((stds == 0).all(0), means[0] == means[1], ps)
