"""Warnings about a division into splits that would make its errors misleading."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from capsweep.data import choosing
from capsweep.data.images import Images
from capsweep.data.settings import DataSettings
from capsweep.spelling import count, listed


def split_warnings(
    train: Images, val: Images, test: Images, classes: Sequence[str], settings: DataSettings
) -> Iterator[str]:
    parts = {"training": train, "validation": val, "test": test}
    for name, images in parts.items():
        sizes = np.bincount(images.labels, minlength=len(classes))
        if missing := [classes[label] for label in np.flatnonzero(sizes == 0).tolist()]:
            yield f"the {name} images have none of the class {listed(missing)}"
    for (first, a), (second, b) in itertools.combinations(parts.items(), 2):
        if "_hash" in a.attributes:
            hashes = (a.attributes["_hash"], b.attributes["_hash"])
            shared, in_a, in_b = np.intersect1d(*hashes, return_indices=True)
            if len(shared):
                example = f"{a.attributes['file'][in_a[0]]} and {b.attributes['file'][in_b[0]]}"
                yield (
                    f"the {first} and {second} splits share {count(len(shared), 'identical image')}"
                    f", such as {example}"
                )
        if settings.group_by and (
            both := _groups(a, classes, settings) & _groups(b, classes, settings)
        ):
            yield (
                f"the {first} and {second} splits, as they came, share "
                f"{count(len(both), 'group')} of data.group_by"
            )


def _groups(
    images: Images, classes: Sequence[str], settings: DataSettings
) -> set[tuple[object, ...]]:
    columns = (
        choosing.column(images, name, classes, "data.group_by") for name in settings.group_by
    )
    return set(zip(*(column.tolist() for column in columns), strict=True))
