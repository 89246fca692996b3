"""Labels and attributes, from text to arrays."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Rows
from capsweep.errors import InputError

MOST_CLASSES = 10_000
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)  # 1,500 may mean either


def number_classes(labels: Sequence[str], where: str) -> tuple[list[str], Rows]:
    """The classes in natural order, 2 before 10, and each label's place among them."""
    classes = sorted(set(labels), key=lambda name: (_natural(name), name))
    if len(classes) > MOST_CLASSES:
        raise InputError(f"{where} has {len(classes):,} classes; the limit is {MOST_CLASSES:,}")
    spelled: dict[str, str] = {}
    for name in classes:
        key = re.sub(r"^(\d+)[.,]0+$", r"\1", name.casefold())
        key = name if len(name) == 1 else key  # a and A are two classes of handwriting
        if spelled.setdefault(key, name) != name:
            raise InputError(
                f"{where} has the classes {spelled[key]} and {name}. Spell them alike if they "
                "are one class, and more differently if not"
            )
    places = {name: place for place, name in enumerate(classes)}
    return classes, np.array([places[label] for label in labels], np.int64)


def attribute(cells: Sequence[str]) -> NDArray[Any]:
    """Numbers if every filled cell is one, with a point or a decimal comma; else text."""
    filled = {cell for cell in cells if cell}
    numeric = all(
        _NUMBER.fullmatch(c) and not _GROUPED.fullmatch(c) and len(c) < 25 for c in filled
    )
    if not filled or not numeric or any(len(c) > 15 and c.isdecimal() for c in filled):
        return np.array(cells, str)
    numbers = {cell: float(cell.replace(",", ".").replace("−", "-")) for cell in filled}
    values = np.array([numbers.get(cell, math.nan) for cell in cells])
    whole = np.isfinite(values).all() and (values % 1 == 0).all() and abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values


def _natural(name: str) -> list[str]:
    return [
        part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())
    ]
