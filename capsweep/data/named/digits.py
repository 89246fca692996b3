"""The UCI handwritten digits that scikit-learn embeds."""

import importlib.util
from pathlib import Path

import numpy as np

from capsweep.data.catalog import DATA_SETS
from capsweep.data.images import Images, ImageSet
from capsweep.data.sampling import stratified_order


def load_digits(root: Path) -> ImageSet:
    """The set has no official split, so a fixed, stratified fifth is the test set."""
    spec = importlib.util.find_spec("sklearn")  # importing it would take seconds
    assert spec is not None and spec.origin is not None
    table = np.loadtxt(Path(spec.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    pixels = np.round(table[:, :-1].reshape(-1, 1, 8, 8) * 255 / 16).astype(np.uint8)
    images = Images(pixels, table[:, -1].astype(np.int64))
    images = images[stratified_order(images.labels, seed=0)]
    named = DATA_SETS["digits"]
    return ImageSet(named.classes, images[: named.training_images], images[named.training_images :])
