"""Which images a split must keep together: those of one object, and copies of one picture.

Images carry the answer as attributes. `_object` is equal for images of one object, and `_group`
for all that must stay together. A set that has no such images has neither.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data import sampling
from capsweep.data.images import Images, ImageSet, Rows
from capsweep.data.object_columns import Candidate, candidates, numbered
from capsweep.data.own.copies import connected
from capsweep.data.settings import AUTO, DataSettings
from capsweep.errors import InputError
from capsweep.formatting import count, listed


@dataclass(frozen=True)
class Grouping:
    """A set whose images have their `_object` and `_group`. `columns` identify the objects."""

    source: ImageSet
    columns: tuple[str, ...] = ()
    copies: int = 0  # images that stay with another only because they are copies of it
    is_found: bool = False  # the groups are not just those that `data.group_by` names
    unused: tuple[tuple[str, ...], ...] = ()  # columns that seem to identify objects too

    @property
    def unit(self) -> str:
        if self.columns:
            return f"objects by {listed(self.columns)}"
        return "different pictures" if self.copies else "images"

    def described(self) -> str:
        """How images were held out, as the end of a sentence."""
        how = f"by {listed(self.columns)}" if self.columns else "at random"
        if self.copies:
            how += f", keeping {count(self.copies, 'image')} with those that they are copies of"
        return how


def group(source: ImageSet, settings: DataSettings, with_copies: bool) -> Grouping:
    """Find the images that must stay together.

    Raises `InputError` if a split is to be made, and it is unclear which column names the objects.
    """
    parts = {}
    for name in ("train", "val", "test"):
        if getattr(source, name):
            parts[name] = getattr(source, name)
    whole = _attributes_of(list(parts.values()))
    found = [] if settings.named else _object_candidates(whole, settings)
    divides = not (source.val and source.test) or bool(settings.folds or settings.test_folds)
    if settings.group_by != AUTO:
        columns = tuple(settings.group_by)
    elif divides:
        columns = _choose_columns(found, settings)
        _check_repeats_are_named(source.train, columns)
    else:
        columns = ()

    added: dict[str, Rows] = {}
    groups = np.arange(len(whole))
    if columns:
        values = [sampling.column(whole, name, source.classes, "data.group_by") for name in columns]
        _check_spelling(columns, values)
        groups = numbered(*values)
        added = {"_object": groups, "_group": groups}
    # Two objects that look alike in one view must not become one.
    copies = whole.attributes.get("_copy" if columns else "_likely_copy")
    joined = 0
    if copies is not None and with_copies and divides:
        pairs = np.stack([groups, groups.max() + 1 + copies], axis=1)
        merged = connected(pairs.max() + 1, pairs)[groups]
        joined = int(groups.max() - merged.max())
        if joined:
            added["_group"] = merged

    start = 0
    for name, images in parts.items():
        own = {key: numbers[start : start + len(images)] for key, numbers in added.items()}
        parts[name] = replace(images, attributes={**images.attributes, **own})
        start += len(images)
    unused = tuple(one.columns for one in found if one.is_sure and one.columns != columns)
    is_found = bool(joined) or (bool(columns) and settings.group_by == AUTO)
    return Grouping(replace(source, **parts), columns, joined, is_found, unused)


def _attributes_of(parts: Sequence[Images]) -> Images:
    """All the labels and attributes, without reading a pixel."""
    labels = np.concatenate([images.labels for images in parts])
    attributes = {}
    for name in parts[0].attributes:
        attributes[name] = np.concatenate([images.attributes[name] for images in parts])
    return Images(np.zeros((len(labels), 0, 0, 0), np.uint8), labels, attributes)


def _object_candidates(images: Images, settings: DataSettings) -> list[Candidate]:
    """`data.train_where` already divides the images by the columns that it names."""
    taken = {"file", *map(sampling.attribute_name, settings.train_where)}
    attributes = images.shown_attributes()
    for name in taken:
        attributes.pop(name, None)
    return candidates(attributes, images.labels)


def _choose_columns(found: list[Candidate], settings: DataSettings) -> tuple[str, ...]:
    if not found:
        return ()
    if len(found) == 1 and found[0].is_sure:
        return found[0].columns
    names = []
    choices = []
    for candidate in found:
        names.append(f"{candidate.columns[-1]} ({count(candidate.count, 'value')})")
        choices.append(f"data.group_by={','.join(candidate.columns)}")
    raise InputError(
        f"{settings.path or settings.name}: {' or '.join(names)} could identify an object, whose "
        f"images must stay on one side of a split. Set {' or '.join(choices)}; or "
        "data.group_by=none if every image stands alone"
    )


def _check_repeats_are_named(images: Images, columns: tuple[str, ...]) -> None:
    """A spreadsheet's merged cells name an object only in its first row.

    Otherwise the images that name no object stay together, as if they were of one.
    """
    for name in images.attributes.keys() & columns:
        values = images.attributes[name]
        is_blank = _is_blank(values)
        named = values[~is_blank]
        if is_blank.any() and len(np.unique(named)) == len(named):
            raise InputError(
                f"{name} identifies an object, but is empty for {count(is_blank.sum(), 'image')}, "
                f"such as {images.attributes['file'][is_blank][0]}. Fill it in, or set "
                "data.group_by=none if every image stands alone"
            )


def _is_blank(values: NDArray[Any]) -> NDArray[np.bool_]:
    return values == "" if values.dtype.kind == "U" else values != values  # NaN


def warnings_on_blanks(grouping: Grouping) -> Iterator[str]:
    """An image that names no object may be of one that lies on the other side of a split."""
    images = grouping.source.train
    for name in grouping.columns:
        is_blank = _is_blank(images.attributes.get(name, np.zeros(0)))
        if not is_blank.any():
            continue
        files = images.attributes.get("file")
        example = "" if files is None else f", such as {files[is_blank][0]}"
        yield (
            f"{name} is missing for {count(is_blank.sum(), 'image')}{example}. They count as one "
            f"object, so a {name} among them may be on both sides of a split"
        )


def _check_spelling(names: Sequence[str], columns: Sequence[NDArray[Any]]) -> None:
    """Raise if what is meant to be one object seems to have two names."""
    for name, values in zip(names, columns, strict=True):
        if values.dtype.kind != "U" or name.lower() == "label":
            continue
        spelled: dict[tuple[str, ...], str] = {}
        for value in np.unique(values).tolist():
            # Without case, spaces, hyphens and leading zeros.
            key = tuple(re.findall(r"[^\W\d_]+|[1-9]\d*|0(?!\d)|[^\w\s-]|-$", value.casefold()))
            if spelled.setdefault(key, value) != value:
                raise InputError(
                    f"data.group_by: {name} has the values {spelled[key]!r} and {value!r}. Spell "
                    "them alike if they are one object, and more differently if not"
                )
