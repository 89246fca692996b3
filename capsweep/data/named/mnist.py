"""MNIST and FashionMNIST from their IDX files, and the sets generated from MNIST."""

import hashlib
import math
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsweep.data import generated_sets
from capsweep.data.images import Images, ImageSet, Pixels
from capsweep.data.named.download import OfficialFiles, unpacked
from capsweep.errors import InputError

_NAMES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_MNIST_SUMS = (
    "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
_FASHION_SUMS = (
    "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
MNIST = OfficialFiles(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    dict(zip(_NAMES, _MNIST_SUMS, strict=True)),
    of_content=True,
)
FASHION = OfficialFiles(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    dict(zip(_NAMES, _FASHION_SUMS, strict=True)),
    of_content=True,
    shares_names=True,
)


def load_mnist(root: Path) -> ImageSet:
    return _load(MNIST, FASHION, root)


def load_fashion(root: Path) -> ImageSet:
    return _load(FASHION, MNIST, root)


def load_affine(root: Path) -> ImageSet:
    return _changed(load_mnist(root), generated_sets.MADE_FROM_MNIST["generated-affine"])


def load_rotated(root: Path) -> ImageSet:
    return _changed(load_mnist(root), generated_sets.MADE_FROM_MNIST["generated-rotated"])


def _changed(source: ImageSet, change: Callable[[Images], Images]) -> ImageSet:
    return replace(source, train=change(source.train), test=source.test and change(source.test))


def _load(files: OfficialFiles, other: OfficialFiles, root: Path) -> ImageSet:
    """The `other` set has the same file names, so its files may be here by mistake."""
    arrays = []
    unofficial = []
    for name in _NAMES:
        path = files.path(root, name)
        with files.reading(path):
            content = unpacked(path)
            arrays.append(_read_idx(content, dimensions=3 if "images" in name else 1))
            checksum = hashlib.sha256(content).hexdigest()
            if checksum == other.sha256[name]:
                raise ValueError(f"it belongs to {other.name}; move it to a folder of that name")
        if checksum != files.sha256[name]:
            unofficial.append(path)
    splits = []
    for pixels, labels in (arrays[:2], arrays[2:]):
        if len(pixels) != len(labels):
            raise InputError(f"{path.parent} has {len(pixels)} images for {len(labels)} labels")
        splits.append(Images(pixels[:, None], labels.astype(np.int64)))
    return files.image_set(splits[0], splits[1], unofficial)


def _read_idx(content: bytes, dimensions: int) -> Pixels:
    magic, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
    if magic != 2048 + dimensions:
        raise ValueError("it is not an IDX file of that kind")
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions)
    if len(values) != math.prod(shape):
        raise EOFError
    return values.reshape(shape)
