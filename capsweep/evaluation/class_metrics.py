"""AUC, average precision, sensitivity and specificity, in percent, of each class against the rest.

Shapes: N images, C classes. The tests compare them with scikit-learn's, whose import would cost
every worker a second.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Rows
from capsweep.data.positive import has_both_sides
from capsweep.metrics import CLASS_KINDS, IMAGES
from capsweep.records.predictions import ClassResults

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
EVEN_THRESHOLD = 0.5  # where no validation image can choose one


def choose_threshold(labels_N: Rows, probabilities_NC: Floats, positive: int) -> float:
    """The probability of the positive class at which sensitivity plus specificity is highest.

    That is Youden's index. The threshold lies halfway between two images, and of equally good ones
    it is the nearest to a half.
    """
    if not has_both_sides(labels_N, positive):
        return EVEN_THRESHOLD
    cuts, found, mistaken = _curve(labels_N == positive, probabilities_NC[:, positive])
    gains = (found / found[-1] - mistaken / mistaken[-1])[:-1]  # the last cut calls all positive
    halfway = (cuts[:-1] + cuts[1:]) / 2
    if not len(gains) or gains.max() <= 0:
        return EVEN_THRESHOLD
    best = halfway[np.isclose(gains, gains.max())]
    return float(best[np.abs(best - EVEN_THRESHOLD).argmin()])


def decide(probabilities_NC: Floats, positive: int | None, threshold: float | None) -> Rows:
    """The positive class from the threshold up, and below it the most probable of the others."""
    if positive is None or threshold is None:
        return probabilities_NC.argmax(1)
    others_NC = probabilities_NC.copy()
    others_NC[:, positive] = -1
    return np.where(probabilities_NC[:, positive] >= threshold, positive, others_NC.argmax(1))


def measure(
    labels_N: Rows,
    probabilities_NC: Floats,
    classes: Sequence[str],
    positive: int | None,
    threshold: float | None,
) -> ClassResults:
    decided_N = decide(probabilities_NC, positive, threshold)
    by_class = {}
    for number, name in enumerate(classes):
        by_class[name] = _of_one_class(
            labels_N == number, probabilities_NC[:, number], decided_N == number
        )
    return ClassResults(by_class, None if positive is None else classes[positive], threshold)


def _of_one_class(is_member_N: Flags, scores_N: Floats, is_called_N: Flags) -> dict[str, float]:
    """Without the metrics that need images which the set lacks."""
    shares: dict[str, Any] = {}
    if is_member_N.any() and not is_member_N.all():
        shares["auc"], shares["average_precision"] = areas(is_member_N, scores_N)
    if is_member_N.any():
        shares["sensitivity"] = np.mean(is_called_N[is_member_N])
    if not is_member_N.all():
        shares["specificity"] = np.mean(~is_called_N[~is_member_N])
    percentages = {kind: 100 * float(share) for kind, share in shares.items()}
    return {IMAGES: int(is_member_N.sum()), **percentages}


def areas(is_member_N: Flags, scores_N: Floats) -> tuple[float, float]:
    """The AUC and the average precision, from 0 to 1. There must be members, and others."""
    _, found, mistaken = _curve(is_member_N, scores_N)
    true_rates = np.append(0, found / found[-1])
    false_rates = np.append(0, mistaken / mistaken[-1])
    auc = np.diff(false_rates) @ (true_rates[1:] + true_rates[:-1]) / 2
    average_precision = np.diff(true_rates) @ (found / (found + mistaken))
    return min(float(auc), 1.0), min(float(average_precision), 1.0)


def _curve(is_member_N: Flags, scores_N: Floats) -> tuple[Floats, Rows, Rows]:
    """Each distinct score from the highest down, and how many members and others reach it."""
    cuts, places_N = np.unique(scores_N, return_inverse=True)
    members = np.bincount(places_N[is_member_N], minlength=len(cuts))
    others = np.bincount(places_N[~is_member_N], minlength=len(cuts))
    return cuts[::-1], members[::-1].cumsum(), others[::-1].cumsum()


def summary(results: ClassResults) -> dict[str, float]:
    """A set's metrics. Each is a mean over the classes that count for it."""
    found = {}
    for kind in CLASS_KINDS:
        counted = [results.by_class[name] for name in results.classes_for(kind)]
        values = [metrics[kind] for metrics in counted if kind in metrics]
        if values:
            found[kind] = fmean(values)
    return found
