"""A row's metric on a test set, worked out again for each bootstrap draw of its images or objects.

A draw is a weight for each unit, so that all draws take a few matrix products. scikit-learn, with
`sample_weight`, gives the same values one draw at a time, which is too slow for a table.

Shapes: N images, C classes, U units, B draws, S seeds, L distinct scores of a class's own images.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from capsweep.metrics import OF_THE_POSITIVE

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
DRAWS = 1000
_MOSTLY_ALONE = 0.95
_MOST_UNITS = 2000  # more are drawn in so many random blocks, which are as independent
_MOST_CELLS = 10_000_000  # images of a class times draws, at a time


@dataclass(frozen=True)
class Tested:
    """One model's results. Images that are not independent share a number in `units_N`."""

    labels_N: Ints
    predicted_N: Ints
    decided_N: Ints  # at the threshold
    probabilities_NC: Floats
    units_N: Ints
    positive: int | None


@dataclass(frozen=True)
class Draws:
    """In percent. Rows with equal `images` had the same draws of the same images."""

    observed_S: Floats
    drawn_SB: Floats
    units: float  # how many independent images or objects the metric rests on
    images: str
    of_objects: bool

    def mirrored(self) -> "Draws":
        """Of the accuracy, if these are of the error."""
        return replace(self, observed_S=100 - self.observed_S, drawn_SB=100 - self.drawn_SB)


def resample(kind: str, seeds: Sequence[Sequence[Tested]], images: str = "") -> Draws:
    """`seeds` has each seed's test folds. Every seed gets the same draws, across all folds."""
    units_N = np.concatenate([fold.units_N for fold in seeds[0]])
    distinct_U = np.unique(units_N)
    blocks_U, weights_UB = _weights(len(distinct_U))
    largest_class = max(np.unique_counts(fold.labels_N).counts.max() for fold in seeds[0])
    parts = np.array_split(weights_UB, 1 + largest_class * DRAWS // _MOST_CELLS, axis=1)
    chunks = list(map(np.ascontiguousarray, parts))
    values = []
    for folds in seeds:
        numbered = []
        for fold in folds:
            numbered.append(replace(fold, units_N=blocks_U[distinct_U.searchsorted(fold.units_N)]))
        values.append(np.concatenate([_over_the_folds(kind, numbered, one) for one in chunks]))
    values_SB = 100 * np.stack(values)
    drawn_SB = values_SB[:, 1:]
    return Draws(
        observed_S=values_SB[:, 0],
        drawn_SB=drawn_SB,
        units=_units_that_count(kind, seeds[0]),
        images=images + hashlib.sha256(units_N.tobytes()).hexdigest(),
        of_objects=any(map(_is_of_objects, seeds[0])),
    )


def _is_of_objects(tested: Tested) -> bool:
    """For the caption. Images among which a few are copies are drawn alike, but stay "images"."""
    return len(np.unique(tested.units_N)) < _MOSTLY_ALONE * len(tested.units_N)


@lru_cache(maxsize=4)
def _weights(units: int) -> tuple[Ints, Floats]:
    """Each unit's block, and how often a draw has each block. Column 0 is the set itself."""
    random = np.random.RandomState(0)  # numpy promises never to change its stream
    blocks = min(units, _MOST_UNITS)
    blocks_U = random.permutation(units) % blocks
    drawn_UB = random.multinomial(blocks, np.full(blocks, 1 / blocks), DRAWS).T
    return blocks_U, np.ascontiguousarray(np.hstack([np.ones((blocks, 1)), drawn_UB]))


def _over_the_folds(kind: str, folds: Sequence[Tested], weights_UB: Floats) -> Floats:
    """As the table joins them. It is NaN for a draw that lacks a class that the metric needs."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if kind == "error" or (kind in _RATES and folds[0].positive is not None):
            folds = [_pooled(folds)]
        return _mean([_of_one_set(kind, fold, weights_UB) for fold in folds])


def _pooled(folds: Sequence[Tested]) -> Tested:
    arrays = {}
    for name in ("labels_N", "predicted_N", "decided_N", "probabilities_NC", "units_N"):
        arrays[name] = np.concatenate([getattr(fold, name) for fold in folds])
    return Tested(**arrays, positive=folds[0].positive)


def _mean(values: Sequence[Floats]) -> Floats:
    """For each draw, of those values that are known."""
    return np.nansum(values, axis=0) / np.isfinite(values).sum(0)


def _of_one_set(kind: str, tested: Tested, weights_UB: Floats) -> Floats:
    if kind == "error":
        is_wrong_N = tested.predicted_N != tested.labels_N
        return _share(is_wrong_N, np.ones_like(is_wrong_N), tested, weights_UB)
    classes = _classes(kind, tested)
    if kind == "auc" and tested.probabilities_NC.shape[1] == 2:  # both classes have the same
        classes = [min(classes, key=lambda label: np.count_nonzero(tested.labels_N == label))]
    return _mean([_OF_A_CLASS[kind](label, tested, weights_UB) for label in classes])


def _classes(kind: str, tested: Tested) -> list[int]:
    """Those that the metric is a mean of."""
    if tested.positive is not None and kind in OF_THE_POSITIVE:
        return [tested.positive]
    if kind == "f1":
        return np.union1d(tested.labels_N, tested.predicted_N).tolist()
    return np.unique(tested.labels_N).tolist()


def _units_that_count(kind: str, folds: Sequence[Tested]) -> float:
    """A mean over classes is as sure as one over this many units, so a rare class counts most."""
    tested = _pooled(folds) if len(folds) > 1 else folds[0]
    if kind == "error":
        return len(np.unique(tested.units_N))
    sizes = []
    for label in _classes(kind, tested):
        is_member_N = tested.labels_N == label
        counted_N = ~is_member_N if kind == "specificity" else is_member_N
        if counted_N.any():
            sizes.append(len(np.unique(tested.units_N[counted_N])))
    if not sizes or (len(sizes) <= 2 and min(sizes) == 1):  # one object shows no variance
        return 0
    return min(len(sizes) ** 2 / sum(1 / size for size in sizes), len(np.unique(tested.units_N)))


def _count(chosen_N: Flags, tested: Tested, weights_UB: Floats) -> Floats:
    return np.bincount(tested.units_N[chosen_N], minlength=len(weights_UB)) @ weights_UB


def _share(chosen_N: Flags, among_N: Flags, tested: Tested, weights_UB: Floats) -> Floats:
    return _count(chosen_N & among_N, tested, weights_UB) / _count(among_N, tested, weights_UB)


def _class_error(label: int, tested: Tested, weights_UB: Floats) -> Floats:
    return _share(tested.predicted_N != label, tested.labels_N == label, tested, weights_UB)


def _sensitivity(label: int, tested: Tested, weights_UB: Floats) -> Floats:
    return _share(tested.decided_N == label, tested.labels_N == label, tested, weights_UB)


def _specificity(label: int, tested: Tested, weights_UB: Floats) -> Floats:
    return _share(tested.decided_N != label, tested.labels_N != label, tested, weights_UB)


def _f1(label: int, tested: Tested, weights_UB: Floats) -> Floats:
    is_member_N = tested.labels_N == label
    is_called_N = tested.predicted_N == label
    hits_B = _count(is_member_N & is_called_N, tested, weights_UB)
    named_B = _count(is_member_N, tested, weights_UB) + _count(is_called_N, tested, weights_UB)
    return 2 * hits_B / named_B


def _auc(label: int, tested: Tested, weights_UB: Floats) -> Floats:
    members_LB, others_LB = _ranked(label, tested, weights_UB, tie=0.5)
    pairs_B = members_LB.sum(0) * _count(tested.labels_N != label, tested, weights_UB)
    return 1 - np.einsum("lb,lb->b", members_LB, others_LB) / pairs_B


def _average_precision(label: int, tested: Tested, weights_UB: Floats) -> Floats:
    members_LB, others_LB = _ranked(label, tested, weights_UB, tie=1)
    found_LB = members_LB.cumsum(0)
    precisions_LB = found_LB / (found_LB + others_LB).clip(1)
    return (members_LB * precisions_LB).sum(0) / members_LB.sum(0)


def _ranked(label: int, tested: Tested, weights_UB: Floats, tie: float) -> tuple[Floats, Floats]:
    """From the highest score down: the class's images at each, and the other images above it.

    Another image with that very score counts as `tie`.
    """
    from scipy.sparse import csr_array  # slow to load, and few tables need it

    is_member_N = tested.labels_N == label
    falling_N = -tested.probabilities_NC[:, label]
    levels_L = np.unique(falling_N[is_member_N])

    def at_levels(chosen_N: Flags, side: Literal["left", "right"]) -> Floats:
        rows = levels_L.searchsorted(falling_N[chosen_N], side)
        shape = (len(levels_L) + 1, len(weights_UB))  # the last row is below every level
        counts = csr_array((np.ones(len(rows)), (rows, tested.units_N[chosen_N])), shape)
        return (counts @ weights_UB)[:-1]

    lowest = levels_L[-1] if len(levels_L) else -np.inf
    is_other_N = ~is_member_N & (falling_N <= lowest)  # the rest are above no image of the class
    others_LB = at_levels(is_other_N, "right").cumsum(0)
    is_tied_N = is_other_N & np.isin(falling_N, levels_L)
    if is_tied_N.any():
        others_LB += tie * at_levels(is_tied_N, "left")
    return at_levels(is_member_N, "left"), others_LB


_RATES = ("sensitivity", "specificity")
_OF_A_CLASS: dict[str, Callable[[int, Tested, Floats], Floats]] = {
    "balanced_error": _class_error,
    "f1": _f1,
    "auc": _auc,
    "average_precision": _average_precision,
    "sensitivity": _sensitivity,
    "specificity": _specificity,
}
KINDS = ("error", *_OF_A_CLASS)
