"""Labels and attributes, from text to arrays."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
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
        key = re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", name).casefold())
        key = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", re.sub(r"(?<=\w\w)\.$", "", key))
        key = name if len(name) == 1 else key  # a and A are two classes of handwriting
        if spelled.setdefault(key, name) != name:
            raise InputError(
                f"{where} has the classes {spelled[key]} and {name}. Spell them alike if they "
                "are one class, and more differently if not"
            )
    places = {name: place for place, name in enumerate(classes)}
    return classes, np.array([places[label] for label in labels], np.int64)


def marks_of_no_label(classes: Sequence[str], shares_a_split: bool, as_stored: bool) -> list[str]:
    """The would-be classes that a script or a spreadsheet writes where there is no label.

    `shares_a_split` says whether −1, if it is there, stands beside other labels in a split.
    """
    marks = [name for name in classes if _NO_LABEL.fullmatch(name)]
    others = [name for name in classes if name not in marks]
    negative = [name for name in others if re.fullmatch(r"[-−][\d.]+", name)]
    if len(negative) != 1 or not is_minus_one(negative[0]):
        return marks
    rest = {name.removeprefix("+").removesuffix(".0") for name in others if name != negative[0]}
    if rest in ({"1"}, set()):
        return marks
    if rest in ({"0"}, {"0", "1"}) and shares_a_split:
        if as_stored:
            return marks
        raise InputError(
            f"the labels are {listed(others)}, so {negative[0]} may be a class or stand for no "
            "label. Give that class another name or number, or remove the images that have none"
        )
    return [*marks, *negative]


def is_minus_one(label: str) -> bool:
    """Or -100, which torch's losses ignore, or -999."""
    return re.fullmatch(r"[-−](1|100|999)(\.0*)?", label) is not None


def alike_across_splits(labels: Sequence[str], splits: Sequence[str]) -> Sequence[str]:
    """00012 in one split is 12 in another, as when a folder names one and a table the other."""
    spellings: dict[int, dict[str, set[str]]] = {}
    for label, split in dict.fromkeys(zip(labels, splits, strict=True)):
        if label.isdecimal() and len(label) < 20:
            spellings.setdefault(int(label), {}).setdefault(split, set()).add(label)
    renamed: dict[str, str] = {}
    for by_split in spellings.values():
        if all(len(some) == 1 for some in by_split.values()):
            proper = min(by_split.get("train") or next(iter(by_split.values())))
            renamed |= {min(some): proper for some in by_split.values() if min(some) != proper}
    return [renamed.get(label, label) for label in labels] if renamed else labels


def attribute(name: str, cells: Sequence[str], warn: Callable[[str], None]) -> NDArray[Any]:
    """Numbers if every filled cell is one, with a point or a decimal comma; else text."""
    spelled = {cell: unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in set(cells)}
    filled = {cell: text for cell, text in spelled.items() if text.lower() not in _NO_VALUE}
    numbers = {cell: text for cell, text in filled.items() if _NUMBER.fullmatch(text)}
    marks = "".join(numbers.values())
    if "," in marks:  # then 1,500 is a decimal only if no other cell has a point, and vice versa
        clear = "." not in marks and not all(
            _GROUPED.fullmatch(t) for t in numbers.values() if "," in t
        )
        numbers = {c: t for c, t in numbers.items() if clear or not _GROUPED.fullmatch(t)}
    if numbers and (others := filled.keys() - numbers.keys()):
        warn(f"the column {name} is read as text, because {min(others)!r} is not a plain number")
    if not numbers or len(numbers) < len(filled) or any(map(_LONG_CODE.fullmatch, numbers)):
        return np.array(cells, str)
    parsed = {cell: float(text.replace(",", ".")) for cell, text in numbers.items()}
    values = np.array([parsed.get(cell, math.nan) for cell in cells])
    whole = np.isfinite(values).all() and (values % 1 == 0).all() and abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values


def _natural(name: str) -> list[str]:
    return [
        part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())
    ]
