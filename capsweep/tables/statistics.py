"""Intervals, t tests and Holm's correction for means over seeds. NaN stands for unknown."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from capsweep.sample import Sample

Floats = NDArray[np.float64]
_HALVINGS = 40
_SMALLEST_P = 1e-100


def margin_of(sample: Sample, confidence: float = 0.95) -> float:
    """Half the width of the t interval about the mean."""
    if sample.n < 2:
        return math.nan
    return _quantile(sample.n - 1, confidence) * sample.std / math.sqrt(sample.n)


class Difference(NamedTuple):
    """One mean less another, its interval, and the two-sided p-value."""

    value: float
    low: float
    high: float
    p: float


def differences(
    pairs: Sequence[tuple[Sample, Sample]], confidence: float = 0.95
) -> list[Difference]:
    """For each pair. With a single value on either side, only the difference is known.

    At equal n this is Welch's test. At unequal n his 95% interval may cover only 88%, so the
    critical value is Banerjee's: the root mean square of each side's own, weighted by its share
    of the variance.
    """
    ns, means, stds = _columns(pairs)
    gaps, ps, level = means[0] - means[1], _t_tests(pairs, equal_var=False), (1 + confidence) / 2
    with np.errstate(all="ignore"):  # SciPy gives no interval from summaries
        errors = np.sqrt((stds**2 / ns).sum(0))
        shares = stds**2 / ns / errors**2
        critical = stdtrit(1 / (shares**2 / (ns - 1)).sum(0), level)
        unequal = (ns[0] != ns[1]) & (errors > 0)
        sides = ns[:, unequal] - 1, shares[:, unequal]
        critical[unequal] = _weighted_quantile(*sides, level)
        ps[unequal] = _weighted_p(*sides, np.abs(gaps / errors)[unequal])
        margins = np.where(errors == 0, 0, errors * critical)
    return list(
        map(Difference._make, np.stack([gaps, gaps - margins, gaps + margins, ps], 1).tolist())
    )


def _weighted_quantile(freedoms: Floats, shares: Floats, level: Floats | float) -> Floats:
    return np.sqrt((shares * stdtrit(freedoms, level) ** 2).sum(0))


def _weighted_p(freedoms: Floats, shares: Floats, t: Floats) -> Floats:
    """The level whose critical value is `t`. It lies between the two sides' own."""
    low, high = np.log(np.sort(stdtr(freedoms, -t), 0).clip(_SMALLEST_P))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        above = _weighted_quantile(freedoms, shares, np.exp(middle)) < t
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return 2 * np.exp(high)


def ps_of_gaps(pairs: Sequence[tuple[Sample, Sample]]) -> list[float]:
    """As `differences`, except that a single value is taken to have the other side's deviation."""
    singles = [(few._replace(std=0), many) for few, many in map(sorted, pairs)]
    pooled, own = _t_tests(singles, equal_var=True), [gap.p for gap in differences(pairs)]
    return np.where(_columns(pairs)[0].min(0) > 1, own, pooled).tolist()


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


def _columns(pairs: Sequence[tuple[Sample, Sample]]) -> Floats:
    """[n, mean or deviation; side; pair]."""
    return np.array(pairs, float).reshape(-1, 2, 3).T


def _t_tests(pairs: Sequence[tuple[Sample, Sample]], equal_var: bool) -> Floats:
    """Seeds that agree exactly on both sides differ for certain, or not at all."""
    from scipy.stats import ttest_ind_from_stats

    ns, means, stds = _columns(pairs)
    with np.errstate(all="ignore"):
        sides = (part[side] for side in (0, 1) for part in (means, stds, ns))
        ps = ttest_ind_from_stats(*sides, equal_var=equal_var).pvalue
    return np.where((stds == 0).all(0), means[0] == means[1], ps)
