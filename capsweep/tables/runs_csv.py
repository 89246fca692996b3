"""Reading a `runs.csv`, which may have been through a spreadsheet."""

import csv
import io
import itertools
import re
from collections.abc import Collection
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.metrics import (
    foreign_metrics,
    is_setting,
    own_columns,
)
from capsweep.tables.csv_cells import OWN_METRIC, decimal_mark, parse
from capsweep.tables.frames import Frame, typed
from capsweep.tables.runs import FIRST_COLUMNS
from capsweep.text import decode_text, find_separator

_MOST_TITLE_LINES = 50

_Lines = list[tuple[int, list[str]]]  # each with its number


def read_runs(path: Path, own_names: Collection[str] = ()) -> Frame:
    """The file's runs. `own_names` are those of the user's metrics, which have no limits."""
    try:
        text, guessed = decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(itertools.islice(lines, _MOST_TITLE_LINES)):
        separator = find_separator(line) if "config" in line.lower() else None
        if separator is None:
            continue
        _, cells = _split(path, [line], separator, start)[0]
        header = ["_".join(cell.lower().split()) for cell in cells]
        if set(FIRST_COLUMNS) <= set(header) and any(name.endswith("_error") for name in header):
            if guessed:
                say(f"Warning: {path} is not UTF-8, and was read as {guessed}; check its names")
            rows = _split(path, lines[start + 1 :], separator, start + 1)
            return _frame(path, header, rows, own_names)
    raise InputError(
        f"{path} is not a runs.csv: it needs the columns {', '.join(FIRST_COLUMNS)} and an error, "
        "such as test_error"
    )


def _split(path: Path, lines: list[str], separator: str, skipped: int) -> _Lines:
    """The cells of each line that is not blank. `skipped` lines of the file come before these."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: _Lines = []
    end = 0
    try:
        for cells in reader:
            first = end + 1
            end = reader.line_num
            if end > first and _swallows_a_run(cells, separator):
                raise InputError(f"{path}:{skipped + first} opens a quote, and does not close it")
            if "".join(cells).strip():
                rows.append((skipped + end, cells))
    except csv.Error as error:
        raise InputError(f"{path}:{skipped + reader.line_num}: not valid CSV: {error}") from None
    return rows


def _swallows_a_run(cells: list[str], separator: str) -> bool:
    """Whether a quoted cell of several lines holds what looks like another run."""
    mark = re.escape(separator)
    run = re.compile(rf"[\r\n].*{mark}\W*(done|pruned|failed)\W*{mark}", re.IGNORECASE)
    return any(map(run.search, cells))


def _frame(path: Path, header: list[str], lines: _Lines, own_names: Collection[str]) -> Frame:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns named {max(named, key=named.count)}")
    own = own_columns(named, dict.fromkeys([*own_names, *foreign_metrics(named)], 0))
    kinds = [OWN_METRIC if name in own else name for name in header]
    mark = decimal_mark(kinds, [cells for _, cells in lines])
    value = lru_cache(maxsize=4096)(partial(parse, mark=mark))
    rows = []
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
        run = tuple(map(row.get, identifying))
        if run in seen:
            raise InputError(f"{where} repeats the run on line {seen[run]}; a seed counts once")
        seen[run] = line
        rows.append(row)
    return typed(rows, named)
