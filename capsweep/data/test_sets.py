"""Further test sets, and out-of-distribution images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capsweep.data import sampling
from capsweep.data.corruptions import corrupted
from capsweep.data.generated_sets import MADE_FROM_MNIST, rotated
from capsweep.data.images import Images, ImageSet, joined
from capsweep.data.test_set_settings import TestSet
from capsweep.errors import InputError
from capsweep.formatting import listed


def extra_test_set(
    name: str, wanted: TestSet, source: ImageSet, classes: Sequence[str], train: Images
) -> Images:
    """The source's test split, or all of it if it has none, labelled with the study's classes."""
    setting = f"data.tests.{name}"
    if wanted.named and wanted.named.paired:
        raise InputError(f"{setting}: {wanted.name} has two labels an image; use it as data.name")
    images = _chosen(source.test or _everything(source), wanted, source, setting, train)
    places = {label: place for place, label in enumerate(classes)}
    present = [source.classes[label] for label in np.unique(images.labels)]
    unknown = [label for label in present if label not in places]
    if unknown:
        raise InputError(
            f"{setting} has classes that the model is not trained on: {listed(unknown)}. "
            f"Its classes are {listed(classes, 20)}. For images of other things, use data.ood"
        )
    renumbered = np.array([places.get(label, -1) for label in source.classes])
    return replace(images, labels=renumbered[images.labels])


def changed_alike(images: Images, of_mnist: bool, wanted: TestSet) -> Images | None:
    """Apply a test set's rotation, affine maps and corruptions to other images of the study.

    It is `None` if the test set is not made from the study's images in that way.
    """
    if of_mnist and wanted.name in MADE_FROM_MNIST:
        images = MADE_FROM_MNIST[wanted.name](images)
    elif wanted.name or wanted.path or wanted.attack or not (wanted.rotation or wanted.strengths):
        return None
    return corrupted(rotated(images, wanted.rotation), wanted)


def outliers(
    wanted: TestSet, source: ImageSet, val_size: int, train: Images
) -> tuple[Images, Images]:
    """Images to validate on and to test on, which have none in common. Their labels are unused."""
    if source.test and len(source.train):
        val, test = source.train, source.test
    else:
        images = source.test or _everything(source)
        if len(images) < 2:
            raise InputError("data.ood needs at least two images")
        order = sampling.stratified_order(images.labels, seed=0)
        count = min(val_size, len(images) // 2)
        copies = images.attributes.get("_copy", np.arange(len(images)))[order]
        for_val = np.isin(copies, copies[:count])
        if for_val.all():
            raise InputError("data.ood needs more pictures that are not copies of each other")
        val, test = images[order[for_val]], images[order[~for_val]]
    val = _chosen(val, wanted.model_copy(update={"test_size": val_size}), source, "data.ood", train)
    return val, _chosen(test, wanted, source, "data.ood", train)


def _everything(source: ImageSet) -> Images:
    return joined(source.train, source.val) if source.val else source.train


def _chosen(
    images: Images, wanted: TestSet, source: ImageSet, setting: str, train: Images
) -> Images:
    channels = {images.pixels.shape[1], train.pixels.shape[1]}
    if len(channels) > 1 and channels != {1, 3} and images.pixels.shape[1] != 1:
        raise InputError(
            f"{setting} has {images.pixels.shape[1]} channels, and the training images have "
            f"{train.pixels.shape[1]}"
        )
    if wanted.where:
        arguments = (wanted.where, source.classes, f"{setting}.where")
        sampling.check_values([images], *arguments)
        images = images[np.flatnonzero(sampling.matching(images, *arguments))]
        if not len(images):
            raise InputError(f"no image has all the values of {setting}.where")
    return corrupted(rotated(sampling.subset(images, wanted.test_size), wanted.rotation), wanted)
