"""Images in an `.npz` file, which is read in blocks and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from capsweep.data.images import Pixels
from capsweep.data.own.cache import Contents
from capsweep.data.own.columns import number_classes
from capsweep.data.own.listing import SPLIT_NAMES
from capsweep.data.own.tree import LARGEST_ARCHIVE, LARGEST_FILE
from capsweep.errors import InputError

_IMAGES, _LABELS = ("images", "x", "data", "pixels"), ("labels", "y", "targets")
_CLASSES = ("classes", "class_names", "label_names")
_MOST_CHANNELS, _LARGEST_SIDE = 16, 4096
_BLOCK_BYTES = 2**24


def channels_first(shape: tuple[int, ...], channels: int | None = None) -> tuple[int, ...]:
    """The axes that turn [N, H, W, C] or [N, C, H, W] into the second. Raises `ValueError`."""
    if len(shape) != 4 or 0 in shape:
        raise ValueError(f"its shape is {shape}, not N×H×W, N×H×W×C or N×C×H×W")
    if channels in (shape[1], shape[3]):
        return (0, 1, 2, 3) if shape[1] == channels else (0, 3, 1, 2)
    if min(shape[1], shape[3]) > _MOST_CHANNELS or max(shape[1:]) > _LARGEST_SIDE:
        raise ValueError(
            f"its shape is {shape}; the limits are {_MOST_CHANNELS} channels and "
            f"{_LARGEST_SIDE} pixels a side"
        )
    return (0, 1, 2, 3) if shape[1] <= shape[3] else (0, 3, 1, 2)


def full_scale(kind: np.dtype[Any], lowest: float, highest: float) -> float:
    """The value that stands for white. Raises `ValueError`."""
    if kind.kind not in "buif":
        raise ValueError(f"it holds {kind}, not numbers")
    if kind == np.uint8:
        return 255
    white = 1 if highest <= 1 + 1e-4 else 255 if highest <= 255 else 65535 * (kind.kind != "f")
    if not (lowest >= -1e-4 and highest <= white + 1e-4):
        raise ValueError(
            f"its values run from {lowest:g} to {highest:g}, not from 0 to 1 or to 255. "
            "Leave standardising to data.standardise"
        )
    return white


def as_bytes(values: NDArray[Any], white: float) -> Pixels:
    if values.dtype == np.uint8:
        return values
    return np.round(values.astype(np.float32) * (255 / white)).astype(np.uint8)


class Arrays:
    """An open `.npz`. Names are matched in any case, and may carry a split, as x_train does."""

    def __init__(self, archive: zipfile.ZipFile, where: str) -> None:
        self.archive, self.where = archive, where
        self.members = {m.filename.removesuffix(".npy").lower(): m for m in archive.infolist()}
        if sum(member.file_size for member in self.members.values()) > LARGEST_ARCHIVE:
            raise InputError(f"{where} unpacks to more than {LARGEST_ARCHIVE >> 30} GB, the limit")

    def contents(self) -> Contents:
        parts = self._parts()
        shapes = {self._image_shape(images) for _, images, _ in parts}
        if len(shapes) > 1:
            raise InputError(f"{self.where} has images of different shapes: {sorted(shapes)}")
        labels = [self._labels(images, name) for _, images, name in parts]
        splits = [s for (s, _, _), some in zip(parts, labels, strict=True) for _ in some]
        files = [
            f"{name}[{n}]"
            for (_, name, _), y in zip(parts, labels, strict=True)
            for n in range(len(y))
        ]
        attributes = {"file": np.array(files)}
        for name in self.members if len(parts) == 1 else ():
            if name not in (*parts[0], *_CLASSES) and self._header(name)[0] == (len(splits),):
                attributes[name] = self._whole(name)
        if "split" in attributes:
            splits = [SPLIT_NAMES.get(str(split).lower(), "") for split in attributes.pop("split")]
            if "" in splits:
                raise InputError(f"{self.where}: split should hold train, val or test")
        classes, numbers = self._classes(np.concatenate(labels))
        return Contents(classes, numbers, splits, shapes.pop(), self._pixels(parts), attributes)

    def _parts(self) -> list[tuple[str, str, str]]:
        """Each split, with the names of its images and of its labels."""
        parts = []
        for word, split in {"": "train", **SPLIT_NAMES}.items():
            images, labels = (self._named(kinds, word) for kinds in (_IMAGES, _LABELS))
            if images and labels:
                parts.append((split, images, labels))
            elif images:
                raise InputError(f"{self.where} has {images}, but no labels for them")
        if not parts:
            raise InputError(
                f"{self.where} should hold images and labels, or x_train, y_train, x_test and "
                f"y_test. It holds {', '.join(self.members) or 'nothing'}"
            )
        return parts

    def _named(self, kinds: tuple[str, ...], split: str) -> str | None:
        names = (n.strip("_") for k in kinds for n in (f"{k}_{split}", f"{split}_{k}"))
        return next((name for name in names if name in self.members), None)

    def _labels(self, images: str, name: str) -> NDArray[Any]:
        labels, count = self._whole(name), self._header(images)[0][0]
        if labels.shape not in ((count,), (count, 1)):
            raise InputError(f"{self.where}: {name} has the shape {labels.shape}, not ({count},)")
        if labels.dtype.kind == "f":
            if not np.isfinite(labels).all() or (labels % 1).any():
                raise InputError(f"{self.where}: {name} should be whole numbers or text")
            labels = labels.astype(np.int64)
        return labels.ravel()

    def _classes(self, labels: NDArray[Any]) -> tuple[list[str], NDArray[np.int64]]:
        given = self._named(_CLASSES, "")
        if given is None or labels.dtype.kind not in "iu":
            return number_classes([str(label) for label in labels.tolist()], self.where)
        classes = [str(name) for name in self._whole(given).ravel().tolist()]
        if labels.min() < 0 or labels.max() >= len(classes):
            raise InputError(f"{self.where} has labels outside its {len(classes)} {given}")
        return classes, labels.astype(np.int64)

    def _image_shape(self, name: str) -> tuple[int, ...]:
        shape = self._header(name)[0]
        shape = (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape
        with self._reading(name):
            return tuple(shape[axis] for axis in channels_first(shape)[1:])

    def _pixels(self, parts: list[tuple[str, str, str]]) -> Iterator[Pixels]:
        """One scale serves every split that is not bytes already."""
        wide = [name for _, name, _ in parts if self._header(name)[2] != np.uint8]
        ends = np.array(
            [(b.min(), b.max()) for name in wide for b in self._blocks(name)] or [(0, 0)]
        )
        for _, name, _ in parts:
            for block in self._blocks(name):
                block = block[:, None] if block.ndim == 3 else block
                with self._reading(name):
                    white = full_scale(block.dtype, ends.min(), ends.max())
                yield as_bytes(block, white).transpose(channels_first(block.shape))

    def _blocks(self, name: str) -> Iterator[NDArray[Any]]:
        with self._reading(name), self.archive.open(self.members[name]) as file:
            shape, by_column, kind = _read_header(file)
            if kind.kind not in "buif":
                raise ValueError(f"it holds {kind}, not numbers")
            size = math.prod(shape[1:]) * kind.itemsize
            step = shape[0] if by_column else max(1, _BLOCK_BYTES // size)
            for start in range(0, shape[0], step):
                count = min(step, shape[0] - start)
                values = np.frombuffer(file.read(count * size), kind)
                yield values.reshape((count, *shape[1:]), order="F" if by_column else "C")

    def _whole(self, name: str) -> NDArray[Any]:
        shape, _, kind = self._header(name)
        with self._reading(name), self.archive.open(self.members[name]) as file:
            if math.prod(shape) * kind.itemsize > LARGEST_FILE:
                raise ValueError(f"it is larger than the limit of {LARGEST_FILE >> 20} MB")
            if kind.hasobject:
                raise ValueError("it is pickled. Save it as numbers or text, with astype(str)")
            values = npy.read_array(file)
            return np.char.decode(values, "utf-8") if kind.kind == "S" else values

    def _header(self, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        with self._reading(name), self.archive.open(self.members[name]) as file:
            return _read_header(file)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot use {name} in {self.where}: {error}") from None


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first = npy.read_magic(file)[0] == 1
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
