"""The UCI handwritten digits that scikit-learn embeds."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from capsweep.data.catalog import DATA_SETS
from capsweep.data.images import Images, stratified_order


def load(root: Path) -> tuple[Images, Images]:
    """The set has no official split, so a fixed, stratified fifth is the test set."""
    digits = load_digits()
    pixels = np.round(digits.images[:, None] * 255 / 16).astype(np.uint8)
    images = Images(pixels, digits.target.astype(np.int64))
    images = images[stratified_order(images.labels, seed=0)]
    training = DATA_SETS["digits"].training_images
    return images[:training], images[training:]
