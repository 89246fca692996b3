"""Warnings of leaks between splits, and of missing classes. Each is a note under the table."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from capsweep.data import sampling
from capsweep.data.fitting import fitted_array
from capsweep.data.groups import Grouping
from capsweep.data.images import Images, ImageSet, are_grey, image_hash
from capsweep.data.own.split_names import looks_like_a_split, plain_split
from capsweep.data.settings import DataSettings
from capsweep.data.sizes import Fit, Shape, as_shape
from capsweep.errors import InputError
from capsweep.formatting import count, listed

_BLOCK_BYTES = 2**22
_MOST_SPLIT_VALUES = 10


def check_class_names(source: ImageSet, settings: DataSettings) -> None:
    """Raise if a split shares no class with the training images."""
    trained = set(source.train.labels.tolist())
    for name, images in (("validation", source.val), ("test", source.test)):
        if not images or not trained:
            continue
        present = set(images.labels.tolist())
        if trained.isdisjoint(present):
            theirs = [source.classes[label] for label in sorted(present)]
            ours = [source.classes[label] for label in sorted(trained)]
            raise InputError(
                f"{settings.path or settings.name}: the {name} classes ({listed(theirs)}) are not "
                f"the training classes ({listed(ours)}). Name them alike, or move those images away"
            )


def split_warnings(
    train: Images, val: Images, test: Images, grouping: Grouping, settings: DataSettings
) -> Iterator[str]:
    classes = grouping.source.classes
    parts = {"training": train, "validation": val, "test": test}
    for name, images in parts.items():
        yield from missing_classes(f"the {name} images have", images, classes)
    for (first, a), (second, b) in itertools.combinations(parts.items(), 2):
        subject = f"the {first} and {second} splits"
        if "_hash" in a.attributes:
            yield from _shared(subject, second, a, b, settings)
            yield from _shared_copies(subject, a, b)
        for columns in (grouping.columns, *grouping.unused):
            if not columns:
                continue
            shared = _objects(a, columns, classes) & _objects(b, columns, classes)
            if shared:
                yield f"{subject} share {count(len(shared), 'object')}, by {listed(columns)}"
    used = {sampling.attribute_name(name) for name in (*grouping.columns, *settings.train_where)}
    for name, values in train.shown_attributes().items():
        if name in used or name == "file":
            continue
        if looks_like_a_split(name) or _holds_split_names(values):
            yield f"the attribute {name} looks like a split, but the images were not divided by it"


def extra_set_warnings(
    title: str, images: Images, train: Images, val: Images, settings: DataSettings
) -> Iterator[str]:
    """The images that a further set shares with training or validation. Named sets are trusted."""
    for name, part in (("training", train), ("validation", val)):
        if "_hash" in images.attributes or "_hash" in part.attributes:
            yield from _shared(f"the {name} split and {title}", "latter's", part, images, settings)


def missing_classes(subject: str, images: Images, classes: Sequence[str]) -> Iterator[str]:
    sizes = np.bincount(images.labels, minlength=len(classes))
    missing = [classes[label] for label in np.flatnonzero(sizes == 0).tolist()]
    if missing:
        noun = "class" if len(missing) == 1 else "classes"
        yield f"{subject} none of the {noun} {listed(missing)}"


def _shared(
    subject: str, second: str, a: Images, b: Images, settings: DataSettings
) -> Iterator[str]:
    """A warning if `a` and `b` have identical images. `second` is what it calls `b`."""
    shape = None if a.pixels.shape[2:] == b.pixels.shape[2:] else as_shape(settings.stored_side)
    if shape and b.framed:
        return
    hashes_a = _hashes(a, shape, settings.fit)
    hashes_b = _hashes(b, shape, settings.fit)
    rows = np.flatnonzero(np.isin(hashes_b, hashes_a))
    if not len(rows):
        return
    row_in_a = np.argmax(hashes_a == hashes_b[rows[0]])
    files = []
    for images, row in ((a, row_in_a), (b, rows[0])):
        if "file" in images.attributes:
            files.append(str(images.attributes["file"][row]))
    yield (
        f"{subject} share {count(len(rows), 'identical image')}, such as "
        f"{' and '.join(files)} ({100 * len(rows) / len(b):.3g}% of the {second} images)"
    )


def _shared_copies(subject: str, a: Images, b: Images) -> Iterator[str]:
    """A warning if they have copies that are not identical."""
    is_copy = np.isin(b.attributes["_copy"], a.attributes["_copy"])
    is_identical = np.isin(b.attributes["_hash"], a.attributes["_hash"])
    rows = np.flatnonzero(is_copy & ~is_identical)
    if len(rows):
        original = np.argmax(a.attributes["_copy"] == b.attributes["_copy"][rows[0]])
        yield (
            f"{subject} share {count(len(rows), 'nearly identical image')}, such as "
            f"{a.attributes['file'][original]} and {b.attributes['file'][rows[0]]}"
        )


def _hashes(images: Images, shape: Shape | None, fit: Fit) -> NDArray[np.uint64]:
    """Each image's hash. With a `shape`, they are first resized as a user's files would be."""
    fits = shape is None or images.pixels.shape[2:] == shape
    if fits and "_hash" in images.attributes:
        return images.attributes["_hash"]
    hashes = bytearray()
    step = max(1, _BLOCK_BYTES // math.prod(images.pixels.shape[1:]))
    for start in range(0, len(images), step):
        block = np.asarray(images.pixels[start : start + step])
        for image, is_grey in zip(block, are_grey(block), strict=True):
            planes = image[:1] if is_grey else image
            if shape and not fits:
                planes = fitted_array(planes, shape, fit)
            hashes += image_hash(np.ascontiguousarray(planes))
    return np.frombuffer(hashes, "<u8")


def _holds_split_names(values: NDArray[np.generic]) -> bool:
    if values.dtype.kind != "U":
        return False
    distinct = set(values.tolist())
    if len(distinct) > _MOST_SPLIT_VALUES:
        return False
    splits = set(map(plain_split, distinct)) - {None}
    return len(splits) > 1


def _objects(
    images: Images, columns: Sequence[str], classes: Sequence[str]
) -> set[tuple[object, ...]]:
    values = []
    for name in columns:
        column = sampling.column(images, name, classes, "data.group_by")
        values.append(column.tolist())
    return set(zip(*values, strict=True))
