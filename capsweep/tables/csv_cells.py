"""Reading one cell of a `runs.csv`, with whichever decimal mark a spreadsheet gave it."""

import math
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from capsweep.metrics import is_metric, is_percentage, is_setting, metric_of
from capsweep.models.catalog import MODELS
from capsweep.study.yaml_files import scalar
from capsweep.tables.frames import unescape_formula
from capsweep.tables.runs import FIRST_COLUMNS

OWN_METRIC = "a metric of your own"  # stands for the name of such a column, which takes any number
_CHOICES = {"stage": ("search", "final", "superseded"), "status": ("done", "pruned", "failed")}
_COUNTS = ("seed", "params", "epochs", "kept_epoch")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "none", "null", "~")
_LARGEST = 2**62
_ROUNDING = 1e-6
_PLAIN = re.compile(r"-?[0-9]{1,18}\.[0-9]+")
_GAP = "[ '\u2019\xa0\u202f]"  # between thousands
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:(?:[{other}]|{_GAP})\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def _readings(cell: str) -> dict[str, int | float]:
    """The number that the cell is, under each decimal mark that it can be read with."""
    cell = cell.replace("−", "-")
    numbers = {}
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(cell):
            ungrouped = re.sub(rf"[^-+\deE{mark}]", "", cell)
            numbers[mark] = scalar(ungrouped.replace(",", "."))
    return numbers


def _allowed(column: str, readings: dict[str, int | float]) -> dict[str, int | float]:
    return {mark: value for mark, value in readings.items() if _is_allowed(column, value)}


def decimal_mark(columns: list[str], lines: Iterable[list[str]]) -> str | None:
    """The decimal mark of a file's measurements, or `None` if that is unclear."""
    marks: set[str] = set()
    for cells in lines:
        for column, cell in zip(columns, cells, strict=False):
            if "." in marks and "," not in cell:  # it can tell nothing new
                continue
            if _is_measured(column) and column not in _COUNTS:
                possible = _allowed(column, _readings(cell.strip()))
                if len(possible) == 1:
                    marks.update(possible)
    return marks.pop() if len(marks) == 1 else None


def parse(column: str, cell: str, mark: str | None) -> Any:
    """A cell's value. `mark` is the file's decimal mark, if known. Raises `ValueError`."""
    cell = cell.strip()
    if mark == "." and _PLAIN.fullmatch(cell) and is_metric(column):  # most cells
        low, high, _ = _limits(column)
        number = float(cell)
        if low <= number <= high and column not in _COUNTS:
            return number
    if column in _CHOICES:
        allowed = _CHOICES[column]
        if cell.lower() not in allowed:
            raise ValueError(f"{column} is {cell!r}, not one of {', '.join(allowed)}")
        return cell.lower()
    if not cell and column in FIRST_COLUMNS:
        raise ValueError(f"{column} is empty")
    if _is_measured(column) or column == "seed":
        return _measurement(column, cell, mark)
    text = unescape_formula(cell)
    if is_setting(column):
        return _setting(column, text, mark)
    return text or None


def _is_measured(column: str) -> bool:
    return column == OWN_METRIC or is_metric(column)


def _measurement(column: str, cell: str, mark: str | None) -> int | float | None:
    if cell.lower() in _MISSING and column != "seed":
        return None
    found = _readings(cell)
    if not found or any(isinstance(v, str) or abs(v) > _LARGEST for v in found.values()):
        raise ValueError(f"{column} is {cell!r}, not a number such as 1234.5")
    possible = _allowed(column, found)
    if mark in found and column not in _COUNTS:  # among decimal points, 2,500 is not 2.5
        possible = {own: value for own, value in possible.items() if own == mark}
    if not possible:
        _, _, rule = _limits(column)
        raise ValueError(f"{column} is {cell}, which is impossible: it should be {rule}")
    if mark is None and "," in cell and len(set(possible.values())) > 1:
        raise ValueError(
            f"{column} is {cell}, which could be {' or '.join(map(str, possible.values()))}. "
            "Write it with a decimal point, and with nothing between thousands"
        )
    value = _preferred(possible, mark)
    return int(value) if column in _COUNTS else value


def _preferred(readings: dict[str, int | float], mark: str | None) -> int | float:
    """The reading with the file's decimal mark, or else the first, which has a point if any has."""
    if mark in readings:
        return readings[mark]
    return next(iter(readings.values()))


def _is_allowed(column: str, value: int | float | str) -> bool:
    low, high, _ = _limits(column)
    if isinstance(value, str) or not low - _ROUNDING <= value <= high + _ROUNDING:
        return False
    return column not in _COUNTS or value % 1 == 0


@lru_cache(maxsize=1024)
def _limits(column: str) -> tuple[float, float, str]:
    """A column's lowest and highest value, and that rule in words."""
    if column in _COUNTS:
        return 0, _LARGEST, "a whole number, 0 or more"
    low, high = metric_of(column).limits
    if high == math.inf:
        return max(low, -_LARGEST), _LARGEST, "0 or more" if low == 0 else "a number"
    if is_percentage(column):
        return low, high, f"a percentage from {low} to {high}"
    return low, high, f"from {low} to {high}"


def _setting(column: str, cell: str, mark: str | None) -> Any:
    """A list is written with commas too, and a user's own model may have one under any name."""
    found = _readings(cell)
    may_be_a_list = column in _list_settings() or (column.startswith("model.") and mark != ",")
    if not found or ("," in cell and may_be_a_list):
        return scalar(cell)
    return _preferred(found, mark)


@cache
def _list_settings() -> set[str]:
    """The shipped models' settings that are lists."""
    names = set()
    for model in MODELS.values():
        for name, field in model.settings.model_fields.items():
            if isinstance(field.default, list):
                names.add(f"model.{name}")
    return names
