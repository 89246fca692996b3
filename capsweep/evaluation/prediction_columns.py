"""The columns of a final run's saved predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Images
from capsweep.data.multimnist import Pairs
from capsweep.evaluation.class_metrics import decide
from capsweep.evaluation.classification import MOST_KEPT, Evaluation
from capsweep.metrics import MUTUAL_INFORMATION
from capsweep.records.predictions import OBJECT, PROBABILITY, THRESHOLDED, ClassResults

Columns = dict[str, NDArray[Any]]


def prediction_columns(
    result: Evaluation,
    images: Images | Pairs,
    classes: Sequence[str],
    of_classes: ClassResults | None,
    information: NDArray[np.float64] | None,
    labelled: bool = True,
) -> Columns:
    """A row for each image: its label, prediction, uncertainty, probabilities and attributes."""
    names = ["label", "predicted"]
    if result.kept.shape[1] > 4:  # two labels an image
        names = ["label", "label_2", "predicted", "predicted_2"]
    columns = {}
    for place, name in enumerate(names):
        if labelled or name != "label":
            columns[name] = np.array(classes)[result.kept[:, place].astype(int)]
    columns["confidence"] = result.kept[:, -2].astype("f4")
    columns["entropy"] = result.entropies.astype("f4")
    if information is not None:
        columns[MUTUAL_INFORMATION] = information.astype("f4")
    if of_classes is not None and result.probabilities is not None:
        columns |= _class_columns(result.probabilities, of_classes)
    if isinstance(images, Images):
        images = images[:MOST_KEPT]
        if "_unit" in images.attributes:
            columns[OBJECT] = images.attributes["_unit"]
        for name, values in images.shown_attributes().items():
            is_ours = name in columns or name in (OBJECT, THRESHOLDED)
            columns[f"image_{name}" if is_ours else name] = values
    return columns


def _class_columns(probabilities: NDArray[np.float64], results: ClassResults) -> Columns:
    """Probabilities keep all their digits, or sure predictions would tie in an AUC."""
    columns: Columns = {}
    if results.positive is not None:
        decided = decide(probabilities, results.classes.index(results.positive), results.threshold)
        columns[THRESHOLDED] = np.array(results.classes)[decided]
    for name, column in zip(results.classes, probabilities.T, strict=True):
        columns[PROBABILITY + name] = column
    return columns
