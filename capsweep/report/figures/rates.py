"""The numbers behind the ROC, precision-recall and calibration curves.

They are scikit-learn's, which takes a tenth of a report's time to load.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]


def positives(is_member: Flags, scores: Floats) -> tuple[Ints, Ints]:
    """How many true and false positives there are at each distinct score, from the highest down."""
    order = np.argsort(-scores)
    last_of_each = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    true = is_member[order].cumsum()[last_of_each]
    return true, last_of_each + 1 - true


class Bins(NamedTuple):
    """Those that have images: their mean probability, their share of events, and their size."""

    probabilities: Floats
    shares: Floats
    images: Ints


def binned(is_event: Flags, probabilities: Floats, edges: Floats) -> Bins:
    """A probability on an edge is in the lower bin."""
    bins = np.searchsorted(edges[1:-1], probabilities)
    sizes = np.bincount(bins)
    is_filled = sizes > 0
    sums = np.bincount(bins, probabilities)[is_filled]
    events = np.bincount(bins, is_event)[is_filled]
    return Bins(sums / sizes[is_filled], events / sizes[is_filled], sizes[is_filled])
