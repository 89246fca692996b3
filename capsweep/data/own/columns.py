"""Labels and attributes, from text to arrays."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Rows
from capsweep.errors import InputError
from capsweep.formatting import listed

MOST_CLASSES = 10_000
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)  # thousands, or a decimal
_LONG_CODE = re.compile(r"\d{16,}")  # a float could not tell these apart
_NO_LABEL = re.compile(r"nan|null|n/a|#n/a|<na>|#[a-z/0]+[!?]|unlabell?ed", re.IGNORECASE)
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan")


def number_classes(labels: Sequence[str], where: str) -> tuple[list[str], Rows]:
    """The classes in natural order, 2 before 10, and each label's place among them."""
    classes = sorted(set(labels), key=lambda name: (_natural(name), name))
    if len(classes) > MOST_CLASSES:
        raise InputError(f"{where} has {len(classes):,} classes; the limit is {MOST_CLASSES:,}")
    spelled: dict[str, str] = {}
    for name in classes:
        if any(unicodedata.category(letter) == "Cc" for letter in name):
            raise InputError(f"{where} has the class {name!r}, with a control character in it")
        key = _spelling_key(name)
        if spelled.setdefault(key, name) != name:
            raise InputError(
                f"{where} has the classes {spelled[key]} and {name}. Spell them alike if they "
                "are one class, and more differently if not"
            )
    places = {name: place for place, name in enumerate(classes)}
    return classes, np.array([places[label] for label in labels], np.int64)


def _spelling_key(name: str) -> str:
    """Equal for two spellings of what is probably one class."""
    if len(name) == 1:
        return name  # a and A are two classes of handwriting
    key = unicodedata.normalize("NFKC", name).casefold()
    key = re.sub(r"^(\d+)[.,]0+$", r"\1", key)  # 3.0 is 3
    key = re.sub(r"(?<=\w\w)\.$", "", key)
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", key)


def marks_of_no_label(classes: Sequence[str], shares_a_split: bool, as_stored: bool) -> list[str]:
    """The would-be classes that a script or a spreadsheet writes where there is no label.

    `shares_a_split` says whether −1, if it is there, stands beside other labels in a split.
    """
    marks = []
    others = []
    for name in classes:
        if _NO_LABEL.fullmatch(name):
            marks.append(name)
        else:
            others.append(name)
    negative = [name for name in others if re.fullmatch(r"[-−][\d.]+", name)]
    if len(negative) != 1 or not is_minus_one(negative[0]):
        return marks
    rest = {name.removeprefix("+").removesuffix(".0") for name in others if name != negative[0]}
    if rest <= {"1"}:  # the two classes −1 and +1
        return marks
    if rest in ({"0"}, {"0", "1"}) and shares_a_split:
        if as_stored:  # see records/as_stored.py
            return marks
        raise InputError(
            f"the labels are {listed(others)}, so {negative[0]} may be a class or stand for no "
            "label. Give that class another name or number, or remove the images that have none"
        )
    return [*marks, *negative]


def is_minus_one(label: str) -> bool:
    """Whether it is −1, or one of its kind: −100, which torch's losses ignore, or −999."""
    return re.fullmatch(r"[-−](1|100|999)(\.0*)?", label) is not None


def alike_across_splits(labels: Sequence[str], splits: Sequence[str]) -> Sequence[str]:
    """Respell numbered classes as in training: a folder may say 00012 where a table says 12."""
    spellings: dict[int, dict[str, set[str]]] = {}  # by number, then by split
    distinct_pairs = dict.fromkeys(zip(labels, splits, strict=True))
    for label, split in distinct_pairs:
        if label.isdecimal() and len(label) < 20:
            by_split = spellings.setdefault(int(label), {})
            by_split.setdefault(split, set()).add(label)
    renamed: dict[str, str] = {}
    for by_split in spellings.values():
        if any(len(some) > 1 for some in by_split.values()):
            continue  # a split that has both spellings means two classes by them
        first = next(iter(by_split.values()))
        (proper,) = by_split.get("train", first)
        for (spelling,) in by_split.values():
            if spelling != proper:
                renamed[spelling] = proper
    if not renamed:
        return labels
    return [renamed.get(label, label) for label in labels]


def attribute_columns(
    rows: Sequence[Mapping[str, str]], warn: Callable[[str], None]
) -> dict[str, NDArray[Any]]:
    """An array for each key that any row has."""
    columns = {}
    for name in all_keys(rows):
        cells = [row.get(name, "") for row in rows]
        columns[name] = attribute(name, cells, warn)
    return columns


def all_keys(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keys that any row has, in the order in which they first appear."""
    merged: dict[str, Any] = {}
    for row in rows:
        merged.update(row)
    return list(merged)


def attribute(name: str, cells: Sequence[str], warn: Callable[[str], None]) -> NDArray[Any]:
    """Numbers if every filled cell is one, with a point or a decimal comma; else text."""
    numbers = {}  # each cell that holds one, with plain digits and signs
    others = []
    for cell in set(cells):
        text = unicodedata.normalize("NFKC", cell).replace("−", "-")
        if _NUMBER.fullmatch(text):
            numbers[cell] = text
        elif text.lower() not in _NO_VALUE:
            others.append(cell)
    if _may_group_thousands(list(numbers.values())):
        for cell, text in list(numbers.items()):
            if _GROUPED.fullmatch(text):
                others.append(cell)
                del numbers[cell]
    if numbers and others:
        warn(f"the column {name} is read as text, because {min(others)!r} is not a plain number")
    if not numbers or others or any(map(_LONG_CODE.fullmatch, numbers)):
        return np.array(cells, str)
    parsed = {cell: float(text.replace(",", ".")) for cell, text in numbers.items()}
    values = np.array([parsed.get(cell, math.nan) for cell in cells])
    whole = np.isfinite(values).all() and (values % 1 == 0).all() and abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values


def _may_group_thousands(numbers: Sequence[str]) -> bool:
    """1,500 is surely a decimal only beside a cell such as 0,5, and if no cell has a point."""
    with_commas = [text for text in numbers if "," in text]
    if not with_commas:
        return False
    return "." in "".join(numbers) or all(map(_GROUPED.fullmatch, with_commas))


def _natural(name: str) -> list[str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [part.zfill(20) if part.isdecimal() else part for part in parts]
