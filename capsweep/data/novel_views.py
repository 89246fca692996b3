"""Validating on the views that `data.train_where` keeps out of training."""

import functools
from collections.abc import Sequence

import numpy as np

from capsweep.data import sampling
from capsweep.data.folds import fold
from capsweep.data.images import Images, joined
from capsweep.data.settings import DataSettings
from capsweep.errors import InputError

_MOST_KEPT = 10_000  # for all folds together
_MOST_SCORED = 2000  # in one validation


def left_out(
    train: Images, val: Images | None, classes: Sequence[str], settings: DataSettings
) -> Images:
    """Those of a set's training and validation images that do not match `data.train_where`."""
    parts = []
    for images in (train, val):
        if not images:
            continue
        known = sampling.matching(images, settings.train_where, classes, "data.train_where")
        parts.append(sampling.subset(images[np.flatnonzero(~known)], _MOST_KEPT))
    return functools.reduce(joined, parts)


def novel_views(others: Images, val: Images) -> Images:
    """The `left_out` images that show the validation objects; any of them, if there are none."""
    if "_object" in val.attributes:
        theirs = np.isin(others.attributes["_object"], val.attributes["_object"])
        others = others[np.flatnonzero(theirs)]
    return sampling.subset(others, _MOST_SCORED)


def check_novel_views(others: Images, train: Images, val: Images, settings: DataSettings) -> None:
    if len(others) and not np.isin(others.labels, train.labels).any():
        raise InputError(
            "data.novel_val needs novel views of the classes that are trained on, but "
            "data.train_where leaves out only other classes"
        )
    validations = [val]
    for number in range(settings.folds or 0):
        validations.append(fold(train, val, settings, number)[1])
    if not all(len(novel_views(others, images)) for images in validations):
        has_objects = "_object" in val.attributes
        which = "of the validation objects" if has_objects else "outside the test set"
        raise InputError(f"data.novel_val has no images: data.train_where keeps every one {which}")
