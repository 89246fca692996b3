"""How often nominal 95% intervals hold the truth."""

from collections import Counter

import numpy as np

from benchmarks.intervals.world import RIVAL, Design, truth, two_rows
from capsweep.tables.intervals import difference, interval
from capsweep.tables.resampling import resample

CONFIDENCE = 0.95


def coverage(
    kind: str, error: float, design: Design, trials: int, rng: np.random.Generator
) -> dict[str, float]:
    """In percent: for a row, for two rows' difference, and for a row by plain percentiles."""
    true = truth(kind, error, design)
    true_gap = truth(kind, RIVAL * error, design) - true
    hits: Counter[str] = Counter()
    for _ in range(trials):
        first, second = (resample(kind, seeds) for seeds in two_rows(error, design, rng))
        mean = first.observed_S.mean()
        low, high = interval(mean, first, CONFIDENCE)
        hits["row"] += low <= true <= high
        gap = difference(second.observed_S.mean() - mean, second, first, CONFIDENCE)
        hits["difference"] += gap.low <= true_gap <= gap.high
        low, high = np.nanpercentile(first.drawn_SB.mean(0), [2.5, 97.5])
        hits["percentiles"] += low <= true <= high
    return {name: 100 * count / trials for name, count in hits.items()}
