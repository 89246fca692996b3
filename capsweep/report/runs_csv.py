"""Reading a `runs.csv`, which may have been through a spreadsheet."""

import csv
import io
import itertools
import re
import sys
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.errors import InputError
from capsweep.report.cells import decimal_mark, parse
from capsweep.report.frames import typed
from capsweep.report.runs import FIRST_COLUMNS
from capsweep.study.figures import is_setting
from capsweep.text import decode_text, find_separator

_MOST_TITLE_LINES = 50

_Lines = list[tuple[int, list[str]]]  # each with its number


def read_runs(path: Path) -> pd.DataFrame:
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
                print(f"Warning: {warning}", file=sys.stderr)
            return _frame(path, header, _split(path, lines[start + 1 :], separator, start + 1))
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


def _frame(path: Path, header: list[str], lines: _Lines) -> pd.DataFrame:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns named {max(named, key=named.count)}")
    mark = decimal_mark(pair for _, cells in lines for pair in zip(header, cells, strict=False))
    rows, value = [], lru_cache(maxsize=4096)(partial(parse, mark=mark))
    identifying = ["config", "seed", "stage", "data", *filter(is_setting, named)]
    seen: dict[tuple[Any, ...], int] = {}
    for line, cells in lines:
        where = f"{path}:{line}"
        if len(cells) < len(named) or any(cells[len(header) :]):
            raise InputError(f"{where} has {len(cells)} cells under {len(header)} columns")
        try:
            row = {k: value(k, v) for k, v in zip(header, cells, strict=False) if k}
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
        run = tuple(row.get(key) for key in identifying)
        if seen.setdefault(run, line) != line:
            raise InputError(f"{where} repeats the run on line {seen[run]}; a seed counts once")
        rows.append(row)
    return typed(rows, named)
