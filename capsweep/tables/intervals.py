"""Intervals over a test set's images or objects, and over seeds, from bootstrap draws.

The draws give a variance, not the bounds: their percentiles cover too little with few objects or
few errors. Seeds are too few to draw, so their variance is added, with Student's t.
`benchmarks/intervals` measures the coverage. Inside this module, metrics are shares of 1.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from capsweep.tables.resampling import Draws, Floats
from capsweep.tables.statistics import Difference

# A few objects may hold most errors, and a small set may have none of them. So the bound that lies
# towards 50% allows for this much of an object that is wholly wrong. It was chosen by simulation.
_UNSEEN_OBJECT = 0.05
_NO_VARIANCE = 1e-24


class _Part(NamedTuple):
    """One source of variance. `doubt` is its term in the denominator of Satterthwaite's formula."""

    variance: float
    doubt: float
    freedom: float


def interval(mean: float, draws: Draws, confidence: float) -> tuple[float, float]:
    """Wilson's interval, for as many independent images as would have this variance (Kish 1965)."""
    share = min(max(mean / 100, 0), 1)
    near = _wilson(share, draws, 0, confidence)
    far = _wilson(share, draws, _UNSEEN_OBJECT, confidence)
    low, high = (near[0], far[1]) if share < 0.5 else (far[0], near[1])
    return 100 * min(low, share), 100 * max(high, share)


def _wilson(share: float, draws: Draws, unseen: float, confidence: float) -> tuple[float, float]:
    units = draws.units
    of_images = _of_images(draws.drawn_SB.mean(0), units, more=unseen / units**2)
    variance, freedom = _total([of_images, _of_seeds(draws)])
    spread = share * (1 - share) + unseen / units
    size = spread / variance if variance > _NO_VARIANCE and spread else units
    return _wilson_bounds(share, size, _critical(freedom, confidence))


def _wilson_bounds(share: float, size: float, critical: float) -> tuple[float, float]:
    pull = critical**2 / size
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - margin, 0), min(centre + margin, 1)


def difference(gap: float, one: Draws, other: Draws, confidence: float) -> Difference:
    """`gap` is one row's mean less the other's. On the same images, the draws are paired."""
    first_B = one.drawn_SB.mean(0)
    second_B = other.drawn_SB.mean(0)
    if one.images == other.images:
        parts = [_of_images(first_B - second_B, one.units)]
    else:
        parts = [_of_images(first_B, one.units), _of_images(second_B, other.units)]
    variance, freedom = _total([*parts, _of_seeds(one), _of_seeds(other)])
    critical = _critical(freedom, confidence)
    error = 100 * math.sqrt(variance)
    if variance <= _NO_VARIANCE:  # as when neither row errs. They may yet differ on other images
        error = 100 * _wilson_bounds(0, min(one.units, other.units), critical)[1] / critical
    p = 2 * float(stdtr(freedom, -abs(gap) / error))
    return Difference(gap, max(gap - critical * error, -100), min(gap + critical * error, 100), p)


def _of_images(drawn_B: Floats, units: float, more: float = 0) -> _Part:
    """The bootstrap's variance is too low by the factor of a sample's."""
    variance = float(np.nanvar(drawn_B / 100)) * units / (units - 1) + more
    return _Part(variance, variance**2 / (units - 1), units - 1)


def _of_seeds(draws: Draws) -> _Part:
    """Seeds also differ by the luck of these test images, which the draws have counted already."""
    seeds = len(draws.observed_S)
    if seeds == 1:
        return _Part(0, 0, math.inf)
    between = float(np.var(draws.observed_S / 100, ddof=1)) / seeds
    deviations_SB = (draws.drawn_SB - draws.drawn_SB.mean(0)) / 100
    counted = float(np.nanvar(deviations_SB, axis=1).sum()) / (seeds - 1) / seeds
    variance = max(between - counted, 0)
    return _Part(variance, variance * between / (seeds - 1), seeds - 1)


def _total(parts: Sequence[_Part]) -> tuple[float, float]:
    """The variance, and its degrees of freedom."""
    variance = sum(part.variance for part in parts)
    if variance <= _NO_VARIANCE:
        return 0, parts[0].freedom
    freedom = variance**2 / sum(part.doubt for part in parts)
    return variance, max(freedom, min(part.freedom for part in parts))


def _critical(freedom: float, confidence: float) -> float:
    return float(stdtrit(freedom, (1 + confidence) / 2))
