"""Reading a `runs.csv`, which may have been through a spreadsheet."""

import csv
import io
import itertools
import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.metrics import (
    foreign_metrics,
    is_metric,
    is_percentage,
    is_setting,
    metric_of,
    own_columns,
)
from capsweep.models.catalog import MODELS
from capsweep.study.yaml_files import scalar
from capsweep.tables.frames import typed, unescape_formula
from capsweep.tables.runs import FIRST_COLUMNS
from capsweep.text import decode_text, find_separator

_MOST_TITLE_LINES = 50
_ANY_NUMBER = "a metric of your own"

_Lines = list[tuple[int, list[str]]]  # each with its number


def read_runs(path: Path, own_names: Collection[str] = ()) -> pd.DataFrame:
    """`own_names` are those of the user's metrics, whose values have no limits."""
    try:
        text, guessed = decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(itertools.islice(lines, _MOST_TITLE_LINES)):
        if "config" not in line.lower() or (separator := find_separator(line)) is None:
            continue
        (_, cells), *_ = _split(path, [line], separator, start)
        header = ["_".join(cell.lower().split()) for cell in cells]
        if set(FIRST_COLUMNS) <= set(header) and any(name.endswith("_error") for name in header):
            if guessed:
                warning = f"{path} is not UTF-8, and was read as {guessed}; check its names"
                say(f"Warning: {warning}")
            rows = _split(path, lines[start + 1 :], separator, start + 1)
            return _frame(path, header, rows, own_names)
    raise InputError(
        f"{path} is not a runs.csv: it needs the columns {', '.join(FIRST_COLUMNS)} and an error, "
        "such as test_error"
    )


def _split(path: Path, lines: list[str], separator: str, skipped: int) -> _Lines:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: _Lines = []
    end = 0
    try:
        for cells in reader:
            first, end = end + 1, reader.line_num
            if end > first and _swallows_a_run(cells, separator):
                raise InputError(f"{path}:{skipped + first} opens a quote, and does not close it")
            if "".join(cells).strip():
                rows.append((skipped + end, cells))
    except csv.Error as error:
        raise InputError(f"{path}:{skipped + reader.line_num}: not valid CSV: {error}") from None
    return rows


def _swallows_a_run(cells: list[str], separator: str) -> bool:
    mark = re.escape(separator)
    run = re.compile(rf"[\r\n].*{mark}\W*(done|pruned|failed)\W*{mark}", re.IGNORECASE)
    return any(map(run.search, cells))


def _frame(
    path: Path, header: list[str], lines: _Lines, own_names: Collection[str]
) -> pd.DataFrame:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns named {max(named, key=named.count)}")
    own = own_columns(named, dict.fromkeys([*own_names, *foreign_metrics(named)], 0))
    kinds = [_ANY_NUMBER if name in own else name for name in header]
    mark = decimal_mark(pair for _, cells in lines for pair in zip(kinds, cells, strict=False))
    rows, value = [], lru_cache(maxsize=4096)(partial(parse, mark=mark))
    identifying = ["config", "seed", "stage", "data", *filter(is_setting, named)]
    seen: dict[tuple[Any, ...], int] = {}
    for line, cells in lines:
        where = f"{path}:{line}"
        if len(cells) < len(named) or any(cells[len(header) :]):
            raise InputError(f"{where} has {len(cells)} cells under {len(header)} columns")
        try:
            columns = zip(header, kinds, cells, strict=False)
            row = {name: value(kind, cell) for name, kind, cell in columns if name}
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
        run = tuple(row.get(key) for key in identifying)
        if seen.setdefault(run, line) != line:
            raise InputError(f"{where} repeats the run on line {seen[run]}; a seed counts once")
        rows.append(row)
    return typed(rows, named)


_CHOICES = {"stage": ("search", "final", "superseded"), "status": ("done", "pruned", "failed")}
_COUNTS = ("seed", "params", "epochs", "kept_epoch")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "none", "null", "~")
_LARGEST = 2**62
_ROUNDING = 1e-6
_LISTS = {
    f"model.{name}"
    for model in MODELS.values()
    for name, field in model.settings.model_fields.items()
    if isinstance(field.default, list)
}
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


def readings(cell: str) -> dict[str, int | float]:
    """The number that the cell is, with each decimal mark that it can be read by."""
    cell = cell.replace("−", "-")
    return {
        mark: scalar(re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(cell)
    }


def decimal_mark(cells: Iterable[tuple[str, str]]) -> str | None:
    """The one that a file's measurements use, from their columns and cells; `None` if unclear."""
    marks: set[str] = set()
    for column, cell in cells:
        if ("," in cell or "." not in marks) and _is_measured(column) and column not in _COUNTS:
            found = readings(cell.strip())
            possible = [mark for mark, value in found.items() if not _broken_rule(column, value)]
            marks.update(possible if len(possible) == 1 else ())
    return marks.pop() if len(marks) == 1 else None


def parse(column: str, cell: str, mark: str | None) -> Any:
    """`mark` is the file's decimal mark, if that is known. Raises `ValueError`."""
    cell = cell.strip()
    if mark == "." and _PLAIN.fullmatch(cell) and is_metric(column):  # most cells
        low, high, _ = _limits(column)
        if low <= (number := float(cell)) <= high and column not in _COUNTS:
            return number
    if allowed := _CHOICES.get(column):
        if cell.lower() not in allowed:
            raise ValueError(f"{column} is {cell!r}, not one of {', '.join(allowed)}")
        return cell.lower()
    if not cell and column in FIRST_COLUMNS:
        raise ValueError(f"{column} is empty")
    if _is_measured(column) or column == "seed":
        return _measurement(column, cell, mark)
    return (
        _setting(column, unescape_formula(cell), mark)
        if is_setting(column)
        else unescape_formula(cell) or None
    )


def _is_measured(column: str) -> bool:
    return column == _ANY_NUMBER or is_metric(column)


def _measurement(column: str, cell: str, mark: str | None) -> int | float | None:
    if cell.lower() in _MISSING and column != "seed":
        return None
    found = readings(cell)
    if not found or any(isinstance(v, str) or abs(v) > _LARGEST for v in found.values()):
        raise ValueError(f"{column} is {cell!r}, not a number such as 1234.5")
    possible = {own: value for own, value in found.items() if not _broken_rule(column, value)}
    if mark in found and column not in _COUNTS:  # among decimal points, 2,500 is not 2.5
        possible = {own: value for own, value in possible.items() if own == mark}
    if not possible:
        rule = next(filter(None, (_broken_rule(column, value) for value in found.values())))
        raise ValueError(f"{column} is {cell}, which is impossible: it should be {rule}")
    if mark is None and "," in cell and len(set(possible.values())) > 1:
        raise ValueError(
            f"{column} is {cell}, which could be {' or '.join(map(str, possible.values()))}. "
            "Write it with a decimal point, and with nothing between thousands"
        )
    value = possible.get(mark or ".", next(iter(possible.values())))
    return int(value) if column in _COUNTS else value


def _broken_rule(column: str, value: int | float | str) -> str | None:
    low, high, rule = _limits(column)
    if isinstance(value, str) or not low - _ROUNDING <= value <= high + _ROUNDING:
        return rule
    return rule if column in _COUNTS and value % 1 else None


@lru_cache(maxsize=1024)
def _limits(column: str) -> tuple[float, float, str]:
    low, high = (0, math.inf) if column in _COUNTS else metric_of(column).limits
    if high < math.inf:
        return low, high, "a percentage " * is_percentage(column) + f"from {low} to {high}"
    rule = "a whole number, " * (column in _COUNTS) + "0 or more" if low == 0 else "a number"
    return max(low, -_LARGEST), _LARGEST, rule


def _setting(column: str, cell: str, mark: str | None) -> Any:
    """A list is written with commas too, and a user's own model may have one under any name."""
    found = readings(cell)
    may_be_a_list = column in _LISTS or (column.startswith("model.") and mark != ",")
    if not found or ("," in cell and may_be_a_list):
        return scalar(cell)
    return found.get(mark or ".", next(iter(found.values())))
