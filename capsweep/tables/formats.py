"""A table as text, Markdown, CSV, LaTeX or JSON."""

import json
import re
from typing import Protocol

import pandas as pd
from rich.cells import cell_len

from capsweep.formatting import TextTable, format_value
from capsweep.study.table_settings import TableChoices
from capsweep.tables.cells import Column, FormattedTable, format_cells
from capsweep.tables.comparison import COMPARISON
from capsweep.tables.frames import rows_of, to_csv, typed
from capsweep.tables.html import for_notebook
from capsweep.tables.latex import to_latex
from capsweep.tables.layout import Layout, Pivot, lay_out

_PLAIN = TableChoices()


class Format(Protocol):
    def __call__(self, table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
        """Raises `InputError` if the choices do not fit the table."""


def _names(formatted: FormattedTable) -> int:
    return next(
        (n for n, c in enumerate(formatted.columns) if not c.is_text), len(formatted.columns)
    )


def _one_line(text: str) -> str:
    """Nor can a name move the terminal's cursor."""
    return text if text.isprintable() else re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def _text(table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
    formatted = format_cells(lay_out(table, choices), mark="*")

    def texts(column: Column) -> list[str]:
        blank = "  " * any(cell.bold for cell in column.cells)
        return [_one_line(cell.text) + (" *" if cell.bold else blank) for cell in column.cells]

    rows = [list(row) for row in zip(*map(texts, formatted.columns), strict=True)]
    titles = [_one_line(column.title) for column in formatted.columns]
    groups = [_one_line(column.group) for column in formatted.columns]
    above = [group if group not in groups[:n] else "" for n, group in enumerate(groups)]
    grid = TextTable(titles, rows, _names(formatted), above if any(above) else None)
    return (
        grid.text()
        + "\n"
        + "".join(f"{_one_line(n)}\n" for n in formatted.sentences + formatted.notes)
    )


def _escape_markdown(text: str) -> str:
    text = re.sub(r"([\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)
    return " ".join(_one_line(text).split())


def _paragraph(text: str) -> str:
    """One that starts with a name must not become a list or a rule."""
    return re.sub(r"^(\d*)([-+=]|(?<=\d)[.)](?= ))", r"\1\\\2", _escape_markdown(text))


def _markdown(table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
    formatted = format_cells(lay_out(table, choices))
    titles = [f"{c.group}: {c.title}" if c.group else c.title for c in formatted.columns]
    cells = [
        [f"**{c.text}**" if c.bold else _escape_markdown(c.text) for c in line]
        for line in formatted.lines
    ]
    grid = TextTable(list(map(_escape_markdown, titles)), cells, _names(formatted))
    header, *rows = grid.padded()
    dashes = ["-" * max(cell_len(cell) - 1, 2) for cell in header]
    rule = [f":{d}" if column < grid.names else f"{d}:" for column, d in enumerate(dashes)]
    lines = [f"| {' | '.join(line)} |\n" for line in (header, rule, *rows)]
    return "".join(lines) + "".join(
        f"\n{_paragraph(n)}\n" for n in (formatted.caption, *formatted.notes)
    )


def _latex(table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
    return to_latex(format_cells(lay_out(table, choices), for_print=True), choices)


def _html(table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
    return for_notebook(format_cells(lay_out(table, choices), for_print=True))


def _unrounded(table: pd.DataFrame, choices: TableChoices) -> pd.DataFrame:
    return table if choices == _PLAIN else numbers(lay_out(table, choices, every_metric=True))


def _csv(table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
    return to_csv(_unrounded(table, choices))


def _json(table: pd.DataFrame, choices: TableChoices = _PLAIN) -> str:
    return json.dumps(rows_of(_unrounded(table, choices)), indent=2, ensure_ascii=False) + "\n"


FORMATS: dict[str, Format] = {
    "text": _text,
    "md": _markdown,
    "csv": _csv,
    "latex": _latex,
    "json": _json,
    "html": _html,
}


_OF_A_METRIC = ("mean", "std", "n", "low", "high", "best")


def numbers(layout: Layout) -> pd.DataFrame:
    """A pivoted column's name ends in its pivot: `test_error_mean[data.train_size=10000]`."""
    own = ["n", "params"]
    for metric in layout.metrics:
        kinds = (*_OF_A_METRIC, *COMPARISON * (metric in layout.compared))
        own += [f"{metric}_{kind}" for kind in kinds]
    own += [*["baseline"] * bool(layout.compared), "failed", "missing", "note", "data"]
    names: dict[tuple[Pivot, str], str] = {}
    for pivot in layout.pivots:
        pairs = zip(layout.choices.columns, pivot, strict=True)
        ending = " ".join(f"{key}={format_value(value)}" for key, value in pairs)
        names |= {(pivot, key): f"{key}[{ending}]" if pivot else key for key in own}
    quoted = any(line.source for line in layout.lines)
    labels = [*["config"] * quoted, *layout.labels, *["source"] * quoted]
    rows = [
        line.labels
        | {name: line.rows.get(pivot, {}).get(key) for (pivot, key), name in names.items()}
        for line in layout.lines
    ]
    return typed(rows, dict.fromkeys([*labels, *names.values()]))
