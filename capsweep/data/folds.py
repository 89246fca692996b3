"""Dividing images further: into folds for a search, and into halves for matching."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsweep.data import sampling
from capsweep.data.images import Images, LazyPixels, Pixels, Rows, digest
from capsweep.data.settings import DataSettings
from capsweep.data.stratifying import stratified_folds
from capsweep.errors import InputError


def fold(train: Images, val: Images, settings: DataSettings, number: int) -> tuple[Images, Images]:
    """The training and validation images of one fold, each in stratified order."""
    images = _pooled(train, val)
    kept, held = _folds(images, settings)[number]
    kept = kept[sampling.stratified_order(images.labels[kept], settings.split_seed)]
    held = held[sampling.stratified_order(images.labels[held], settings.split_seed)]
    return images[kept], images[held]


def check_folds(
    train: Images, val: Images, classes: Sequence[str], settings: DataSettings, unit: str
) -> None:
    """Raise unless every fold has images to validate on, and leaves enough to train on.

    `unit` is what the images' groups are called.
    """
    images = _pooled(train, val)
    scarce, size = scarcest_class(images)
    if size < (settings.folds or 0):
        raise InputError(
            f"data.folds is {settings.folds}, but the class {classes[scarce]} has only "
            f"{size} {unit} outside the test set"
        )
    fewest = min(len(kept) for kept, _ in _folds(images, settings))
    if (settings.train_size or 0) > fewest:
        raise InputError(
            f"data.train_size is {settings.train_size}, but one of data.folds leaves only "
            f"{fewest} images to train on"
        )


def scarcest_class(images: Images) -> tuple[int, int]:
    """The label that the fewest groups have, and how many do."""
    groups = sampling.group_numbers(images)
    _, label_of_each, _ = sampling.counts_by_group_and_class(images.labels, groups)
    labels, sizes = np.unique(label_of_each, return_counts=True)
    return int(labels[sizes.argmin()]), int(sizes.min())


def matching_and_reported(test: Images) -> tuple[Images, Images]:
    """Two stratified halves, which depend on no seed or setting."""
    if len(test) < 2:
        raise InputError("data.match_on_test needs at least two test images")
    order = sampling.stratified_order(test.labels, seed=0)
    return test[np.sort(order[: len(test) // 2])], test[np.sort(order[len(test) // 2 :])]


@dataclass(frozen=True)
class _Concatenated:
    """The pixels of two splits without a copy, since a worker holds every fold at once."""

    first: Images
    second: Images

    @property
    def key(self) -> str:
        return digest(self.first, self.second)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.first.pixels.shape[1:]

    def __call__(self, numbers: Rows) -> Pixels:
        pixels = np.empty((len(numbers), *self.image_shape), np.uint8)
        early = numbers < len(self.first)
        pixels[early] = self.first.pixels[numbers[early]]
        pixels[~early] = self.second.pixels[numbers[~early] - len(self.first)]
        return pixels


def _pooled(first: Images, second: Images) -> Images:
    labels = np.concatenate([first.labels, second.labels])
    attributes = {}
    for name in first.attributes.keys() & second.attributes.keys():
        attributes[name] = np.concatenate([first.attributes[name], second.attributes[name]])
    pixels = LazyPixels(_Concatenated(first, second), np.arange(len(labels)))
    return Images(pixels, labels, attributes, first.framed)


def _folds(images: Images, settings: DataSettings) -> list[tuple[Rows, Rows]]:
    assert settings.folds is not None
    groups = sampling.group_numbers(images) if "_group" in images.attributes else None
    return stratified_folds(images.labels, groups, settings.folds, settings.split_seed)
