"""Errors, F1, likelihood, calibration, entropy and a user's own metrics on a split."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capsweep.data.loader import Loader
from capsweep.errors import InputError
from capsweep.evaluation.class_metrics import areas
from capsweep.evaluation.inference import entropy
from capsweep.formatting import one_line
from capsweep.models.losses import negative_log_likelihood

MOST_KEPT = 100_000  # images of a split whose own results are kept, so that memory is bounded
_BINS = 15


@dataclass(frozen=True)
class Evaluation:
    """`kept` has a row for each image: its labels, as many predictions, confidence and entropy."""

    metrics: dict[str, float]
    kept: NDArray[np.float64]
    probabilities: NDArray[np.float64] | None = None  # of the same images, by class

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.kept[:, 0].astype(np.int64)

    @property
    def entropies(self) -> NDArray[np.float64]:
        return self.kept[:, -1]


def evaluate(
    predict: Callable[[Tensor], Tensor],
    loader: Loader,
    batch_size: int,
    own_metrics: Mapping[str, Callable[..., Any]] | None = None,
    classes: int = 0,
) -> Evaluation:
    """`predict` gives logits. Errors are percentages. Counts are summed, not batch means.

    With two labels an image, `error` counts digits and `exact_error` images.
    Given the number of `classes`, it keeps their probabilities.
    """
    wide: dict[str, Any] = {"dtype": torch.float64, "device": loader.group.device}
    answers = loader.images.batch(np.zeros(1, np.int64))[1].size
    totals = torch.zeros(3, **wide)  # wrong labels, inexact images, and the loss
    gaps = torch.zeros(_BINS, **wide)  # between confidence and accuracy, for the ECE
    kept = torch.zeros(min(len(loader), MOST_KEPT), 2 * answers + 2, **wide)
    kept_probabilities = torch.zeros(len(kept), classes, **wide)
    counts = torch.zeros(3, 1, **wide)  # by class: hits, labels and predictions
    batches = []  # for the user's metrics
    for images, labels, rows in loader.in_order(batch_size):
        log_probabilities = predict(images).double().log_softmax(1)
        labels = labels.view(-1, answers)
        best, chosen = log_probabilities.topk(answers)
        right = (chosen[:, :, None] == labels[:, None]).any(1)
        whole = right.all(1)
        confidence = best.exp().sum(1)
        loss = negative_log_likelihood(log_probabilities, labels).sum()
        totals += torch.stack([(~right).sum() / answers, (~whole).sum(), loss])
        true = torch.zeros_like(log_probabilities).scatter_(1, labels, 1)
        said = torch.zeros_like(log_probabilities).scatter_(1, chosen, 1)
        counts = counts + torch.stack([true * said, true, said]).sum(1)
        bins = (confidence.nan_to_num() * _BINS).long().clamp(max=_BINS - 1)
        gaps.index_add_(0, bins, confidence - whole.double())
        own = [labels, chosen, confidence[:, None], entropy(log_probabilities)[:, None]]
        kept[rows] = torch.cat(own, dim=1)[: len(kept[rows])]
        if classes:
            kept_probabilities[rows] = log_probabilities[: len(kept[rows])].exp().nan_to_num()
        if own_metrics:
            probabilities = log_probabilities.exp().cpu().numpy()
            batches.append((rows.start, probabilities, labels.squeeze(1).cpu().numpy()))
    wrong, inexact, total_loss = loader.group.sum(totals).tolist()
    metrics = {"error": 100 * wrong / len(loader), "loss": total_loss / len(loader)}
    hits, present, predicted = sum(loader.group.gather(counts.cpu().numpy()), np.zeros((3, 1)))
    named = present + predicted
    metrics["f1"] = 100 * float(np.mean(2 * hits[named > 0] / named[named > 0]))
    metrics["balanced_error"] = 100 * float(np.mean(1 - hits[present > 0] / present[present > 0]))
    if own_metrics and math.isfinite(total_loss):  # a model that has diverged is to blame itself
        whole_set = _joined(loader.group.gather(batches))
        for name, function in own_metrics.items():
            metrics[name] = own_score(name, function, *whole_set)
    if answers > 1:
        metrics["exact_error"] = 100 * inexact / len(loader)
    else:
        metrics["ece"] = 100 * float(loader.group.sum(gaps).abs().sum()) / len(loader)
    by_class = loader.group.sum(kept_probabilities).cpu().numpy() if classes else None
    return Evaluation(metrics, loader.group.sum(kept).cpu().numpy(), by_class)


def _joined(batches_by_worker: list[list[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """All probabilities and labels in the split's order. A batch starts with its first row."""
    in_order = sorted(itertools.chain.from_iterable(batches_by_worker))
    _, probabilities, labels = zip(*in_order, strict=True)
    return np.concatenate(probabilities), np.concatenate(labels)


def own_score(name: str, function: Callable[..., Any], *arrays: NDArray[Any]) -> float:
    """Call a user's metric on copies of the probabilities and labels, and check its result."""
    try:
        value = function(*(array.copy() for array in arrays))
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(
            f"the metric {name}(probabilities, labels) raised {type(error).__name__}: "
            f"{one_line(error)}"
        ) from error
    is_numeric = np.isscalar(value) or hasattr(value, "shape")
    number = np.asarray(value, dtype=None if is_numeric else object)
    if number.ndim or number.dtype.kind not in "biuf" or not np.isfinite(number):
        given = f"an array of shape {number.shape}" if number.ndim else repr(value)[:60]
        raise InputError(f"the metric {name} should give one finite number, not {given}")
    return float(number)


def per_image(
    score: Callable[[Tensor], Tensor], loader: Loader, batch_size: int
) -> NDArray[np.float64]:
    """A number for each of the images whose results are kept."""
    values = torch.zeros(min(len(loader), MOST_KEPT), dtype=torch.float64)
    values = values.to(loader.group.device)
    for images, _, rows in loader.in_order(batch_size, MOST_KEPT):
        values[rows] = score(images)
    return loader.group.sum(values).cpu().numpy()


def auroc(familiar: NDArray[np.float64], strange: NDArray[np.float64]) -> float:
    """The chance that a strange image has a higher score than a familiar one; a tie counts half."""
    is_strange = np.repeat([False, True], [len(familiar), len(strange)])
    auc, _ = areas(is_strange, np.nan_to_num(np.concatenate([familiar, strange])))
    return auc
