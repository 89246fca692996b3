"""Images in an `.npz` file, which is read in blocks and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from capsweep.data.fitting import account_of_fitting, filled_shapes, fitted_array, keeps_its_size
from capsweep.data.images import Pixels
from capsweep.data.own.columns import number_classes
from capsweep.data.own.contents import NO_LABEL, Contents
from capsweep.data.own.file_tree import LARGEST_ARCHIVE, LARGEST_FILE
from capsweep.data.own.pixel_file import PixelWriter
from capsweep.data.own.scientific import MOST_CHANNELS
from capsweep.data.own.split_names import (
    SPLIT_NAMES,
    looks_like_a_split,
    split_columns,
    split_of,
    words,
)
from capsweep.data.reading import Reading
from capsweep.data.scale import Meter, Scale, as_bytes, check_range, kind_of
from capsweep.data.sizes import Fit, Shape
from capsweep.errors import InputError
from capsweep.formatting import count, listed

_IMAGES = ("images", "x", "data", "pixels", "imgs", "image", "img")
_LABELS = ("labels", "y", "targets", "label", "target")
_CLASSES = ("classes", "class_names", "label_names")
_LARGEST_SIDE = 4096
_BLOCK_BYTES = 2**24


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


class _Part(NamedTuple):
    """A split, and the names of the arrays that hold its images and its labels."""

    split: str
    images: str
    labels: str


def channels_first(shape: tuple[int, ...], channels: int | None = None) -> tuple[int, ...]:
    """The axes that turn [N, H, W, C] or [N, C, H, W] into the second. Raises `ValueError`."""
    if len(shape) != 4 or 0 in shape:
        raise ValueError(f"its shape is {shape}, not N×H×W, N×H×W×C or N×C×H×W")
    if channels in (shape[1], shape[3]):
        return (0, 1, 2, 3) if shape[1] == channels else (0, 3, 1, 2)
    if min(shape[1], shape[3]) > MOST_CHANNELS or max(shape[1:]) > _LARGEST_SIDE:
        raise ValueError(
            f"its shape is {shape}; the limits are {MOST_CHANNELS} channels and "
            f"{_LARGEST_SIDE} pixels a side"
        )
    return (0, 1, 2, 3) if shape[1] <= shape[3] else (0, 3, 1, 2)


class Arrays:
    """An open `.npz`. Names are matched in any case, and may carry a split, as x_train does."""

    def __init__(self, archive: zipfile.ZipFile, where: str) -> None:
        self.archive = archive
        self.where = where
        self.members: dict[str, zipfile.ZipInfo] = {}
        for member in archive.infolist():
            self.members[member.filename.removesuffix(".npy").lower()] = member
        if sum(member.file_size for member in self.members.values()) > LARGEST_ARCHIVE:
            raise InputError(f"{where} unpacks to more than {LARGEST_ARCHIVE >> 30} GB, the limit")

    def contents(self, writer: PixelWriter, shape: Shape, reading: Reading) -> Contents:
        """Write the pixels, and return everything else."""
        if reading.name_pattern and reading.use == "train":
            raise InputError(f"data.name_pattern is for pictures, but {self.where} holds arrays")
        parts = self._parts(reading)
        image_arrays = [part.images for part in parts]
        label_arrays = [part.labels for part in parts]
        channels, *own_shape = self._common_shape(parts)

        labels = []
        splits = []
        files = []
        for part in parts:
            labels.append(self._labels(part.images, part.labels))
            for index in range(len(labels[-1])):
                splits.append(part.split)
                files.append(f"{part.images}[{index}]")

        used = {*_CLASSES, *image_arrays, *label_arrays}
        attributes = {"file": np.array(files)}
        for name, members in self._attribute_arrays(parts, used).items():
            attributes[name] = np.concatenate([self._whole(member) for member in members])
            used.update(members)
        used.update(attributes)
        columns = {}
        for name, values in attributes.items():
            if name != "file":
                columns[name] = list(map(str, values.tolist()))
        split_arrays, given_splits = split_columns(columns, lambda _: self.where)
        if split_arrays:
            splits = [split or "train" for split in given_splits]
        for name in split_arrays:
            del attributes[name]

        classes, numbers = self._classes(np.concatenate(labels))
        meter, whites = self._measure(image_arrays, reading.scale)
        originals = np.tile(own_shape, (len(splits), 1))
        on_fitting, of_fitting = account_of_fitting(originals, shape, reading.fit)
        blocks = self._pixels(whites, meter)
        if keeps_its_size(own_shape, shape, reading.fit):
            writer.write(len(splits), (channels, *own_shape), blocks, may_be_grey=False)
            filled = originals
        else:
            blocks = _fitted(blocks, shape, reading.fit)
            writer.write(len(splits), (channels, *shape), blocks, may_be_grey=False)
            filled = filled_shapes(originals, shape, reading.fit)
        if reading.scale is None:
            meter.check_depth()

        account = {"Labels": f"the array {listed(label_arrays)}", "Scale": meter.account()}
        account |= on_fitting
        if set(splits) != {"train"}:
            account["Splits"] = f"the array {listed(split_arrays or image_arrays)}"
        warnings = [*meter.warnings(), *of_fitting]
        unused = [name for name in self.members if name not in used and self._may_matter(name)]
        if unused:
            warnings.append(f"{count(len(unused), 'array')} not used: {listed(unused)}")
        return Contents(
            classes, numbers, splits, attributes, warnings, meter.scale, account, filled
        )

    def labels_and_shape(self, reading: Reading) -> tuple[list[str], list[str], tuple[int, ...]]:
        """Each image's class and split, and [channels, height, width], with no pixel read."""
        parts = self._parts(reading)
        labels = [self._labels(part.images, part.labels) for part in parts]
        classes, numbers = self._classes(np.concatenate(labels))
        splits = np.repeat([part.split for part in parts], list(map(len, labels)))
        return [classes[number] for number in numbers], splits.tolist(), self._common_shape(parts)

    def _common_shape(self, parts: list[_Part]) -> tuple[int, ...]:
        shapes = {self._image_shape(part.images) for part in parts}
        if len(shapes) > 1:
            raise InputError(f"{self.where} has images of different shapes: {sorted(shapes)}")
        return shapes.pop()

    def _parts(self, reading: Reading) -> list[_Part]:
        wanted = (reading.label_column or "").lower()
        label_names: tuple[str, ...] = _LABELS
        if wanted and reading.use == "train":
            label_names = (wanted,)
        elif wanted:
            label_names = (wanted, *_LABELS)
        parts = []
        for word, split in {"": "train", **SPLIT_NAMES}.items():
            images = self._named(_IMAGES, word)
            labels = self._named(label_names, word)
            if images and labels:
                parts.append(_Part(split, images, labels))
            elif images:
                raise InputError(
                    f"{self.where} has {images}, but no {wanted or 'labels'} for them. It holds "
                    f"{', '.join(self.members)}; data.label_column names the labels' array"
                )
        if not parts:
            raise InputError(
                f"{self.where} should hold images and labels, or x_train, y_train, x_test and "
                f"y_test. It holds {', '.join(self.members) or 'nothing'}"
            )
        return parts

    def _attribute_arrays(self, parts: list[_Part], used: set[str]) -> dict[str, list[str]]:
        """Each attribute's arrays, one for each split, as patient_train and patient_test."""
        found: dict[str, list[str]] = {}
        if len(parts) == 1:
            length = self._header(parts[0].images).shape[0]
            for member in self.members:
                if member not in used and self._header(member).shape == (length,):
                    found[member] = [member]
            return found
        for part in parts:
            length = self._header(part.images).shape[0]
            for member in sorted(self.members.keys() - used):
                if split_of(member) == part.split and self._header(member).shape == (length,):
                    name = "_".join(word for word in words(member) if word not in SPLIT_NAMES)
                    found.setdefault(name, []).append(member)
        complete = {}
        for name, members in found.items():
            if name and len(members) == len(parts):
                complete[name] = members
        return complete

    def _named(self, kinds: tuple[str, ...], split: str) -> str | None:
        """The first array whose name joins one of these words with the split's."""
        forms = ("{0}_{1}", "{1}_{0}", "{0}{1}", "{1}{0}", "{1}_set_{0}", "{0}-{1}", "{1}-{0}")
        for kind in kinds:
            for form in forms:
                name = form.format(kind, split).strip("_")
                if name in self.members:
                    return name
        return None

    def _may_matter(self, name: str) -> bool:
        """It may hold images, or say which are for testing."""
        if not self.members[name].filename.endswith(".npy"):
            return False
        return bool(split_of(name)) or looks_like_a_split(name) or len(self._header(name).shape) > 2

    def _labels(self, images: str, name: str) -> NDArray[Any]:
        labels = self._whole(name)
        count = self._header(images).shape[0]
        wide = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif"
        if wide and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():  # one-hot
            labels = labels.argmax(1)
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
        if labels.min() < -1 or labels.max() >= len(classes):
            raise InputError(f"{self.where} has labels outside its {len(classes)} {given}")
        if labels.min() == -1:
            return [*classes, NO_LABEL], np.where(labels == -1, len(classes), labels)
        return classes, labels.astype(np.int64)

    def _image_shape(self, name: str) -> tuple[int, ...]:
        shape = self._header(name).shape
        if len(shape) == 3:
            shape = (shape[0], 1, *shape[1:])
        with self._reading(name):
            return tuple(shape[axis] for axis in channels_first(shape)[1:])

    def _measure(self, names: list[str], scale: Scale | None) -> tuple[Meter, dict[str, float]]:
        """One scale serves every split. Also gives the white of each array."""
        kinds = {}
        peaks: dict[str, list[float]] = {}
        highest: dict[str, float] = {}
        for name in names:
            peaks[name] = []
            for block in self._blocks(name):
                with self._reading(name):
                    check_range(float(block.min()), float(block.max()))
                peaks[name] += block.reshape(len(block), -1).max(1).astype(float).tolist()
            kind = kind_of(self._header(name).dtype)
            kinds[name] = kind
            highest[kind] = max(highest.get(kind, 0), *peaks[name])
        with self._reading(listed(names)):
            meter = Meter(scale or Scale.fitting(highest))
            whites = {}
            for name, kind in kinds.items():
                whites[name] = meter.scale.white(kind, highest[kind])
                meter.peaks[kind, whites[name]] += peaks[name]
        return meter, whites

    def _pixels(self, whites: dict[str, float], meter: Meter) -> Iterator[Pixels]:
        for name, white in whites.items():
            for block in self._blocks(name):
                if block.ndim == 3:
                    block = block[:, None]
                block = block.transpose(channels_first(block.shape))
                by_pixel = block.reshape(*block.shape[:2], -1).transpose(0, 2, 1)
                meter.note_channels(kind_of(block.dtype), white, by_pixel)
                yield as_bytes(block, white)

    def _blocks(self, name: str) -> Iterator[NDArray[Any]]:
        with self._reading(name), self.archive.open(self.members[name]) as file:
            shape, fortran_order, kind = _read_header(file)
            kind_of(kind)  # refuses all but numbers
            size = math.prod(shape[1:]) * kind.itemsize
            step = shape[0] if fortran_order else max(1, _BLOCK_BYTES // size)
            for start in range(0, shape[0], step):
                count = min(step, shape[0] - start)
                values = np.frombuffer(file.read(count * size), kind)
                yield values.reshape((count, *shape[1:]), order="F" if fortran_order else "C")

    def _whole(self, name: str) -> NDArray[Any]:
        shape, _, kind = self._header(name)
        with self._reading(name), self.archive.open(self.members[name]) as file:
            if math.prod(shape) * kind.itemsize > LARGEST_FILE:
                raise ValueError(f"it is larger than the limit of {LARGEST_FILE >> 20} MB")
            if kind.hasobject:
                raise ValueError("it is pickled. Save it as numbers or text, with astype(str)")
            values = npy.read_array(file)
            return np.char.decode(values, "utf-8") if kind.kind == "S" else values

    def _header(self, name: str) -> _Header:
        with self._reading(name), self.archive.open(self.members[name]) as file:
            return _read_header(file)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot use {name} in {self.where}: {error}") from None


def _fitted(blocks: Iterator[Pixels], shape: Shape, fit: Fit) -> Iterator[Pixels]:
    for block in blocks:
        for image in block:
            yield fitted_array(image, shape, fit)[None]


def _read_header(file: IO[bytes]) -> _Header:
    major_version, _ = npy.read_magic(file)
    if major_version == 1:
        return _Header(*npy.read_array_header_1_0(file))
    return _Header(*npy.read_array_header_2_0(file))
