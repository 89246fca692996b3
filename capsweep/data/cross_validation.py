"""`data.test_folds`: dividing all of a set's images into folds, each of which is tested in turn."""

from dataclasses import replace

import numpy as np

from capsweep.data import sampling
from capsweep.data.folds import scarcest_class
from capsweep.data.groups import Grouping
from capsweep.data.images import Images, ImageSet, Rows, joined
from capsweep.data.settings import DataSettings
from capsweep.data.stratifying import fold_numbers
from capsweep.errors import InputError


def pooled(source: ImageSet) -> ImageSet:
    """The set without the splits that it came with."""
    images = source.train
    for part in (source.val, source.test):
        if part:
            images = joined(images, part)
    account = {key: text for key, text in source.account.items() if key != "Splits"}
    return replace(source, train=images, val=None, test=None, account=account)


def rest_and_fold(grouping: Grouping, settings: DataSettings) -> tuple[Images, Images]:
    """The images outside `data.test_fold`, and those in it. No seed or other setting moves one."""
    assert settings.test_folds is not None
    images = grouping.source.train
    scarce, size = scarcest_class(images)
    if size < settings.test_folds:
        raise InputError(
            f"data.test_folds is {settings.test_folds}, but the class "
            f"{grouping.source.classes[scarce]} has only {size} {grouping.unit}"
        )
    groups = sampling.group_numbers(images)
    images = replace(images, attributes={**images.attributes, "_unit": groups})
    is_tested = _test_folds(images.labels, groups, settings.test_folds) == (settings.test_fold or 1)
    return images[np.flatnonzero(~is_tested)], images[np.flatnonzero(is_tested)]


def _test_folds(labels: Rows, groups: Rows, folds: int) -> Rows:
    """Each image's fold, from 1."""
    order = sampling.stratified_order(labels, seed=0)
    is_grouped = groups.max() + 1 < len(groups)
    shuffled_groups = groups[order] if is_grouped else None
    numbers = np.zeros(len(labels), np.int64)
    numbers[order] = 1 + fold_numbers(labels[order], shuffled_groups, folds, seed=0)
    return numbers


def notes_on_the_folds(grouping: Grouping, had_splits: bool) -> list[str]:
    notes = [f"the test folds are stratified by class, and drawn {grouping.described()}"]
    if had_splits:
        notes.append("the splits that the images came with are pooled for data.test_folds")
    return notes
