"""Choosing images: in stratified order, by group, by attribute, and at random by number."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Images, Rows
from capsweep.errors import InputError, suggestion
from capsweep.formatting import listed


def stratified_order(labels: Rows, seed: int | Sequence[int]) -> Rows:
    """A random order in which every stretch has the classes in their overall proportions.

    So a smaller subset lies inside a larger one. `RandomState` is the generator whose stream
    numpy promises never to change.
    """
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    ranks, _ = _ranks(labels[shuffled])
    return shuffled[np.argsort(ranks, kind="stable")]


def as_count(size: float, available: int) -> int:
    """A size below 1 is a fraction."""
    return max(1, round(size * available)) if size < 1 else int(size)


def subset(images: Images, size: float | None) -> Images:
    """A fixed, stratified part; all of them, as they are, if `size` asks for that many."""
    if size is None or as_count(size, len(images)) >= len(images):
        return images
    return images[stratified_order(images.labels, seed=0)[: as_count(size, len(images))]]


def hold_out(labels: Rows, count: int, seed: int, groups: Rows | None) -> tuple[Rows, Rows]:
    """The rows that stay and those held out, in stratified order. Every class keeps an image.

    With `groups`, whole groups go, and the count is met as nearly as they allow.
    """
    order = stratified_order(labels, seed)
    if groups is None:
        _, is_last_of_class = _ranks(labels[order])
        may_go = ~is_last_of_class
        held = may_go & (np.cumsum(may_go) <= count)
        return order[~held], order[held]
    group_order = np.random.RandomState(seed).permutation(groups.max() + 1)
    held = np.isin(groups, _groups_to_hold(labels, groups, count, group_order))
    kept, out = np.flatnonzero(~held), np.flatnonzero(held)
    return kept[stratified_order(labels[kept], seed)], out[stratified_order(labels[out], seed)]


def hold_out_copies(labels: Rows, count: int, seed: int, groups: Rows) -> tuple[Rows, Rows]:
    """As `hold_out` without groups, but copies follow the first of them.

    So one copy more or less, as may be found at another image size, moves few other images.
    """
    order = stratified_order(labels, seed)
    group_order = np.argsort(np.unique(groups[order], return_index=True)[1])
    held = np.isin(groups[order], _groups_to_hold(labels, groups, count, group_order))
    return order[~held], order[held]


def divided(images: Images, count: int, seed: int) -> tuple[Images, Images]:
    """The images that stay, and about `count` that are held out. No group is split."""
    groups = group_numbers(images)
    if "_object" in images.attributes:
        kept, held = hold_out(images.labels, count, seed, groups)
    elif groups.max() + 1 < len(images):
        kept, held = hold_out_copies(images.labels, count, seed, groups)
    else:
        kept, held = hold_out(images.labels, count, seed, None)
    return images[kept], images[held]


def group_numbers(images: Images) -> Rows:
    """From 0, and equal for images that must stay together."""
    if "_group" not in images.attributes:
        return np.arange(len(images))
    return np.unique(images.attributes["_group"], return_inverse=True)[1]


def matching(
    images: Images, wanted: Mapping[str, Sequence[Any]], classes: Sequence[str], setting: str
) -> NDArray[np.bool_]:
    """Whether each image has one of the wanted values of every attribute."""
    found = np.ones(len(images), bool)
    for name, values in wanted.items():
        present = column(images, name, classes, setting)
        found &= np.any([_equal(present, value) for value in values], axis=0)
    return found


def check_values(
    parts: Sequence[Images],
    wanted: Mapping[str, Sequence[Any]],
    classes: Sequence[str],
    setting: str,
) -> None:
    """Raise for a value that no image has: a typo would silently move images to the other side."""
    for name, values in wanted.items():
        present = np.concatenate([column(images, name, classes, setting) for images in parts])
        for value in values:
            if not _equal(present, value).any():
                raise InputError(
                    f"{setting}.{name} lists {value!r}, which no image has. "
                    f"The values are {listed(np.unique(present).tolist(), 40)}"
                )


def attribute_name(typed: str) -> str:
    return "_".join(typed.lower().split())


def column(images: Images, name: str, classes: Sequence[str], setting: str) -> NDArray[Any]:
    name = attribute_name(name)
    if name == "label":
        return np.asarray(classes)[images.labels]
    if name not in images.attributes:
        known = ["label", *images.shown_attributes()]
        raise InputError(
            f"{setting}: the images have no attribute {name}. {suggestion(name, known)}"
        )
    return images.attributes[name]


def _equal(present: NDArray[Any], value: Any) -> NDArray[np.bool_]:
    if present.dtype.kind == "U":
        return np.char.lower(present) == str(value).lower()
    number = value if isinstance(value, int | float) else math.nan
    return np.isclose(present, number, rtol=1e-9, atol=0)


def _ranks(labels: Rows) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each image's place within its class, from 0 to below 1, and whether it is the last."""
    by_class = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    rank = np.empty(len(labels), np.int64)
    rank[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank / sizes[labels], rank == sizes[labels] - 1


def _groups_to_hold(labels: Rows, groups: Rows, count: int, group_order: Rows) -> list[int]:
    """The groups to hold out. Each in turn goes if that brings the classes nearer their shares."""
    sizes = np.bincount(labels)
    totals = sizes.tolist()
    wanted = (sizes * count / len(labels)).tolist()
    held = [0] * len(totals)
    members: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for group, label, size in zip(*counts_by_group_and_class(labels, groups).tolist(), strict=True):
        members[group].append((label, size))
    chosen = []
    for group in group_order.tolist():  # in lists, since a group is too small to pay for arrays
        gains = []
        is_first = leaves_some = True
        for label, size in members[group]:
            gains.append(size * (2 * (wanted[label] - held[label]) - size))
            is_first = is_first and not held[label]
            leaves_some = leaves_some and held[label] + size < totals[label]
        nearer = max(gains, default=0) > 0 and np.sum(gains) > 0
        if (nearer or is_first) and leaves_some:
            for label, size in members[group]:
                held[label] += size
            chosen.append(group)
    return chosen


def counts_by_group_and_class(labels: Rows, groups: Rows) -> Rows:
    """[3, N]: the group, the label and the number of images, for each pair that has any."""
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(groups.astype(np.int64) * classes + labels, return_counts=True)
    return np.stack([*np.divmod(pairs, classes), counts])


def uniform(numbers: NDArray[np.int64], seed: int, count: int) -> NDArray[np.float64]:
    """[count, N] random values in [0, 1), which depend only on the seed and each image's number.

    They come from the SplitMix64 finaliser, so no generator has to step through earlier images.
    """
    start = _mix(np.full(1, seed, np.uint64) * np.uint64(256) + np.arange(count, dtype=np.uint64))
    bits = _mix(start[:, None] + numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return (bits >> np.uint64(11)) / 2.0**53


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
