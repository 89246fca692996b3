"""MNIST, from its four IDX files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Images
from capsweep.data.official import OfficialFiles

_SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
FILES = OfficialFiles("mnist", "https://storage.googleapis.com/cvdf-datasets/mnist/", _SHA256)


def load(root: Path) -> tuple[Images, Images]:
    """The official training and test sets."""
    train_pixels, train_labels, test_pixels, test_labels = map(_read_idx, FILES.read(root))
    return (
        Images(train_pixels[:, None], train_labels.astype(np.int64)),
        Images(test_pixels[:, None], test_labels.astype(np.int64)),
    )


def _read_idx(content: bytes) -> NDArray[np.uint8]:
    dimensions = content[3]
    shape = np.frombuffer(content, ">u4", count=dimensions, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
