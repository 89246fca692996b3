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
    """Each pair's difference. With a single value on either side, it has no interval and no p.

    At equal n this is Welch's test. At unequal n his 95% interval may cover only 88%, so the
    critical value is Banerjee's: the root mean square of each side's own, weighted by its share
    of the variance.
    """
    ns, means, stds = _columns(pairs)
    gaps = means[0] - means[1]
    level = (1 + confidence) / 2
    with np.errstate(all="ignore"):  # SciPy gives no interval from summaries
        errors = np.sqrt((stds**2 / ns).sum(0))
        shares = stds**2 / ns / errors**2
        welch_freedoms = 1 / (shares**2 / (ns - 1)).sum(0)
        ps = _t_tests(gaps, errors, welch_freedoms, stds)
        critical = stdtrit(welch_freedoms, level)
        unequal = (ns[0] != ns[1]) & (errors > 0)
        freedoms = ns[:, unequal] - 1
        ts = np.abs(gaps / errors)
        if unequal.any():
            critical[unequal] = _weighted_quantile(freedoms, shares[:, unequal], level)
            ps[unequal] = _weighted_p(freedoms, shares[:, unequal], ts[unequal])
        margins = np.where(errors == 0, 0, errors * critical)
    rows = np.stack([gaps, gaps - margins, gaps + margins, ps], 1).tolist()
    return [Difference(*row) for row in rows]


def _weighted_quantile(freedoms: Floats, shares: Floats, level: Floats | float) -> Floats:
    return np.sqrt((shares * stdtrit(freedoms, level) ** 2).sum(0))


def _weighted_p(freedoms: Floats, shares: Floats, t: Floats) -> Floats:
    """The p at which `t` is Banerjee's critical value, by bisection between each side's own p."""
    low, high = np.log(np.sort(stdtr(freedoms, -t), 0).clip(_SMALLEST_P))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        above = _weighted_quantile(freedoms, shares, np.exp(middle)) < t
        low = np.where(above, low, middle)
        high = np.where(above, middle, high)
    return 2 * np.exp(high)


def ps_of_gaps(pairs: Sequence[tuple[Sample, Sample]]) -> list[float]:
    """The p of `differences`, but a single value is taken to have the other side's deviation."""
    singles = []
    for pair in pairs:
        fewer, more = sorted(pair)
        singles.append((fewer._replace(std=0), more))
    ns, means, stds = _columns(singles)
    with np.errstate(all="ignore"):
        errors = stds[1] * np.sqrt((1 / ns).sum(0))
        pooled = _t_tests(means[0] - means[1], errors, ns[1] - 1, stds)
    usual = [gap.p for gap in differences(pairs)]
    return np.where(ns.min(0) > 1, usual, pooled).tolist()


def holm(ps: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the same order. A NaN stays one, and does not count as a test."""
    order = [index for index, p in enumerate(ps) if not math.isnan(p)]
    order.sort(key=lambda index: ps[index])
    adjusted = list(ps)
    highest = 0.0
    for rank, index in enumerate(order):
        highest = max(highest, (len(order) - rank) * ps[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


@lru_cache(maxsize=256)
def _quantile(freedom: float, confidence: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))


def _columns(pairs: Sequence[tuple[Sample, Sample]]) -> Floats:
    """The ns, the means and the deviations, each of shape [side, pair]."""
    return np.array(pairs, float).reshape(-1, 2, 3).T


def _t_tests(gaps: Floats, errors: Floats, freedoms: Floats, stds: Floats) -> Floats:
    """Each pair's p. Where neither side has any spread, it is 0, or 1 for equal means."""
    # scipy.stats has this test, but takes longer to load than all the rest of a table.
    ps = 2 * stdtr(freedoms, -np.abs(gaps / errors))
    return np.where((stds == 0).all(0), gaps == 0, ps)
