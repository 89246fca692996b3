"""Reading a `runs.csv`, which may have been through a spreadsheet."""

import csv
import io
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.errors import InputError
from capsweep.report.frames import typed
from capsweep.report.runs import FIRST_COLUMNS
from capsweep.report.spreadsheet import as_text
from capsweep.study.figures import is_figure, is_setting
from capsweep.study.reading import scalar

_STAGES = ("search", "final", "superseded")
_STATUSES = ("done", "pruned", "failed")
_LARGEST = 2**62
_PLAIN_FLOAT = re.compile(r"-?[0-9]{1,18}\.[0-9]+")


def read_runs(path: Path) -> pd.DataFrame:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            lines = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None
        for start, (_, cells) in enumerate(lines):
            header = ["_".join(cell.lower().split()) for cell in cells]
            if set(FIRST_COLUMNS) <= set(header) and any(
                name.endswith("_error") for name in header
            ):
                return _frame(path, header, lines[start + 1 :])
    raise InputError(
        f"{path} is not a runs.csv: it needs the columns {', '.join(FIRST_COLUMNS)} and an error, "
        "such as test_error"
    )


def _frame(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> pd.DataFrame:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns named {max(named, key=named.count)}")
    rows, parse = [], lru_cache(maxsize=4096)(_parse)
    identifying = ["config", "seed", "stage", "data", *filter(is_setting, named)]
    seen: dict[tuple[Any, ...], int] = {}
    for line, cells in lines:
        where = f"{path}:{line}"
        if len(cells) < len(named) or any(cells[len(header) :]):
            raise InputError(f"{where} has {len(cells)} cells under {len(header)} columns")
        try:
            row = {k: parse(k, v) for k, v in zip(header, cells, strict=False) if k}
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
        run = tuple(row.get(key) for key in identifying)
        if seen.setdefault(run, line) != line:
            raise InputError(f"{where} repeats the run on line {seen[run]}; a seed counts once")
        rows.append(row)
    return typed(rows, named)


def _parse(column: str, cell: str) -> Any:
    cell = cell.strip()
    if _PLAIN_FLOAT.fullmatch(cell) and is_figure(column):  # most cells
        return float(cell)
    if allowed := {"stage": _STAGES, "status": _STATUSES}.get(column):
        if cell.lower() not in allowed:
            raise ValueError(f"{column} is {cell!r}, not one of {', '.join(allowed)}")
        return cell.lower()
    if not cell and column in FIRST_COLUMNS:
        raise ValueError(f"{column} is empty")
    if is_figure(column) or column == "seed":
        value = None if cell.lower() in ("nan", "na", "n/a", "#n/a") else scalar(cell)
        if value is not None and (type(value) not in (int, float) or abs(value) > _LARGEST):
            raise ValueError(f"{column} is {cell!r}, not a number such as 1234.5")
        return value
    return scalar(as_text(cell)) if is_setting(column) else as_text(cell) or None
