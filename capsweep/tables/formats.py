"""A table as text, Markdown, CSV, LaTeX or JSON."""

import json
import re
from typing import Protocol

from rich.cells import cell_len

from capsweep.formatting import TextTable, format_value
from capsweep.study.table_settings import TableChoices
from capsweep.tables import effort
from capsweep.tables.cells import Column, FormattedTable, format_cells
from capsweep.tables.comparison import COMPARISON
from capsweep.tables.frames import Frame, to_csv, typed, unique
from capsweep.tables.html import for_notebook
from capsweep.tables.latex import to_latex
from capsweep.tables.layout import Layout, Pivot, lay_out
from capsweep.tables.row_notes import POSITIVE_NOTE

_PLAIN = TableChoices()
_OF_A_METRIC = ("mean", "std", "n", "low", "high", "best")


class Formatter(Protocol):
    def __call__(self, table: Frame, choices: TableChoices = _PLAIN) -> str:
        """Raises `InputError` if the choices do not fit the table."""


def _text_columns(formatted: FormattedTable) -> int:
    """How many columns at the left are text."""
    for index, column in enumerate(formatted.columns):
        if not column.is_text:
            return index
    return len(formatted.columns)


def _one_line(text: str) -> str:
    """Without line breaks or control characters, by which a name could move the cursor."""
    if text.isprintable():
        return text
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def _text(table: Frame, choices: TableChoices = _PLAIN) -> str:
    formatted = format_cells(lay_out(table, choices), mark="*")
    columns = [_starred(column) for column in formatted.columns]
    rows = [list(row) for row in zip(*columns, strict=True)]
    titles = []
    above: list[str] = []
    for column in formatted.columns:
        titles.append(_one_line(column.title))
        group = _one_line(column.group)
        above.append("" if group in above else group)
    grid = TextTable(titles, rows, _text_columns(formatted), above if any(above) else None)
    below = [f"{_one_line(line)}\n" for line in formatted.sentences + formatted.notes]
    return grid.text() + "\n" + "".join(below)


def _starred(column: Column) -> list[str]:
    """The column's cells, with a star for bold, and with their numbers in line."""
    no_star = "  " if any(cell.bold for cell in column.cells) else ""
    return [_one_line(cell.text) + (" *" if cell.bold else no_star) for cell in column.cells]


def _escape_markdown(text: str) -> str:
    text = re.sub(r"([\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)
    return " ".join(_one_line(text).split())


def _paragraph(text: str) -> str:
    """Escape a paragraph, so that a name at its start cannot make it a list or a rule."""
    return re.sub(r"^(\d*)([-+=]|(?<=\d)[.)](?= ))", r"\1\\\2", _escape_markdown(text))


def _markdown(table: Frame, choices: TableChoices = _PLAIN) -> str:
    formatted = format_cells(lay_out(table, choices))
    titles = []
    for column in formatted.columns:
        title = f"{column.group}: {column.title}" if column.group else column.title
        titles.append(_escape_markdown(title))
    cells = []
    for line in formatted.lines:
        cells.append([f"**{c.text}**" if c.bold else _escape_markdown(c.text) for c in line])
    grid = TextTable(titles, cells, _text_columns(formatted))
    header, *rows = grid.padded()
    rule = []
    for index, title in enumerate(header):
        dashes = "-" * max(cell_len(title) - 1, 2)
        rule.append(f":{dashes}" if index < grid.names else f"{dashes}:")
    lines = [f"| {' | '.join(line)} |\n" for line in (header, rule, *rows)]
    for note in (formatted.caption, *formatted.notes):
        lines.append(f"\n{_paragraph(note)}\n")
    return "".join(lines)


def _latex(table: Frame, choices: TableChoices = _PLAIN) -> str:
    return to_latex(format_cells(lay_out(table, choices), for_print=True), choices)


def _html(table: Frame, choices: TableChoices = _PLAIN) -> str:
    return for_notebook(format_cells(lay_out(table, choices), for_print=True))


def _unrounded(table: Frame, choices: TableChoices) -> Frame:
    return table if choices == _PLAIN else numbers(lay_out(table, choices, every_metric=True))


def _csv(table: Frame, choices: TableChoices = _PLAIN) -> str:
    return to_csv(_unrounded(table, choices))


def _json(table: Frame, choices: TableChoices = _PLAIN) -> str:
    return json.dumps(_unrounded(table, choices).rows, indent=2, ensure_ascii=False) + "\n"


FORMATS: dict[str, Formatter] = {
    "text": _text,
    "md": _markdown,
    "csv": _csv,
    "latex": _latex,
    "json": _json,
    "html": _html,
}


def numbers(layout: Layout) -> Frame:
    """A layout's unrounded numbers.

    A pivoted column's name ends in its pivot: `test_error_mean[data.train_size=10000]`.
    """
    keys = _unrounded_keys(layout)
    names: dict[tuple[Pivot, str], str] = {}
    for pivot in layout.pivots:
        pairs = zip(layout.choices.columns, pivot, strict=True)
        ending = " ".join(f"{key}={format_value(value)}" for key, value in pairs)
        for key in keys:
            names[pivot, key] = f"{key}[{ending}]" if pivot else key
    rows = []
    for line in layout.lines:
        row = dict(line.labels)
        for (pivot, key), name in names.items():
            row[name] = line.rows.get(pivot, {}).get(key)
        rows.append(row)
    labels = layout.labels
    if any(line.source for line in layout.lines):
        labels = ["config", *labels, "source"]
    return typed(rows, unique([*labels, *names.values()]))


def _unrounded_keys(layout: Layout) -> list[str]:
    keys = ["n", "params"]
    for metric in layout.metrics:
        kinds = _OF_A_METRIC + COMPARISON if metric in layout.compared else _OF_A_METRIC
        for kind in kinds:
            keys.append(f"{metric}_{kind}")
    if layout.compared:
        keys.append("baseline")
    keys += ["failed", "missing", "note", "data"]
    if any(row.get(effort.TRIALS) for row in layout.ours):
        keys += effort.COLUMNS
    if any(row.get(POSITIVE_NOTE) for row in layout.ours):
        keys.append(POSITIVE_NOTE)
    return keys
