"""Labelled images, in memory or made when asked for."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Pixels = NDArray[np.uint8]


class PixelReader(Protocol):
    """Reads or generates the images with the given numbers. `key` differs if any image does."""

    @property
    def key(self) -> str: ...

    @property
    def image_shape(self) -> tuple[int, ...]: ...

    def __call__(self, numbers: Rows) -> Pixels: ...


@dataclass(frozen=True)
class LazyPixels:
    """Stands in for an array of pixels. Indexing costs nothing, and `np.asarray` reads them."""

    maker: PixelReader
    numbers: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.numbers), *self.maker.image_shape)

    def __getitem__(self, rows: slice | Rows) -> "LazyPixels":
        return LazyPixels(self.maker, self.numbers[rows])

    def __array__(self, *_: Any, **__: Any) -> Pixels:
        return self.maker(self.numbers)


@dataclass(frozen=True)
class Images:
    """`pixels` is [N, channels, height, width]. Attributes that start with _ are not shown.

    `framed` images already show their subject on the canvas that the model sees.
    """

    pixels: Pixels | LazyPixels
    labels: Rows
    attributes: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    framed: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Rows) -> "Images":
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        return Images(self.pixels[rows], self.labels[rows], attributes, self.framed)

    def batch(self, rows: Rows) -> tuple[Pixels, Rows]:
        return np.asarray(self.pixels[rows]), self.labels[rows]

    def shown_attributes(self) -> dict[str, NDArray[Any]]:
        return {name: values for name, values in self.attributes.items() if name[0] != "_"}

    def loaded(self) -> "Images":
        return replace(self, pixels=np.asarray(self.pixels))


@dataclass(frozen=True)
class ImageSet:
    """A data set before capsweep divides it, with whichever splits it came with."""

    classes: Sequence[str]
    train: Images
    test: Images | None = None
    val: Images | None = None
    warnings: Sequence[str] = ()
    unofficial: bool = False  # the files have a named set's format, but not its content
    scale: Mapping[str, Any] = field(default_factory=dict)  # of a user's files; see `Scale`
    # Where the splits, labels and scale came from, in words for the user.
    account: Mapping[str, str] = field(default_factory=dict)


def are_grey(pixels: Pixels) -> NDArray[np.bool_]:
    """Whether each image has three equal channels."""
    if pixels.shape[1] != 3:
        return np.zeros(len(pixels), bool)
    return np.all(pixels == pixels[:, :1], axis=(1, 2, 3))


def image_hash(pixels: Pixels) -> bytes:
    """The attribute `_hash` of a user's image. A grey image is hashed by its first channel."""
    return hashlib.blake2b(pixels.data, digest_size=8).digest()


def digest(*parts: Images) -> str:
    """A hash of the pixels and labels."""
    total = hashlib.sha256()
    for images in parts:
        pixels = images.pixels
        if isinstance(pixels, LazyPixels):
            total.update(pixels.maker.key.encode() + pixels.numbers.astype("<i8").tobytes())
        else:
            total.update(np.ascontiguousarray(pixels).data)
        total.update(images.labels.astype("<i8").tobytes())
    return total.hexdigest()


def joined(first: Images, second: Images) -> Images:
    """One set of images after another. Lazy pixels from one reader stay lazy."""
    a, b = first.pixels, second.pixels
    pixels: Pixels | LazyPixels
    if isinstance(a, LazyPixels) and isinstance(b, LazyPixels) and a.maker.key == b.maker.key:
        pixels = LazyPixels(a.maker, np.concatenate([a.numbers, b.numbers]))
    else:
        pixels = np.concatenate([np.asarray(a), np.asarray(b)])
    attributes = {}
    for name, values in first.attributes.items():
        attributes[name] = np.concatenate([values, second.attributes[name]])
    return Images(pixels, np.concatenate([first.labels, second.labels]), attributes, first.framed)
