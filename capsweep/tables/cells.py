"""A table's cells as people read them, ready for any format to escape and print."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from capsweep.formatting import format_value
from capsweep.metrics import Metric, heading, is_setting
from capsweep.study.table_settings import relabelled, without_axes
from capsweep.tables import captions
from capsweep.tables.frames import Row
from capsweep.tables.layout import Layout, Line, Pivot

EMPTY = "-"
_MOST_DECIMALS = 6


class Cell(NamedTuple):
    text: str
    bold: bool = False


class Column(NamedTuple):
    """`group` is the pivot's heading above it, if any. Text is set left, and metrics right."""

    title: str
    cells: list[Cell]
    group: str = ""
    is_text: bool = False
    is_label: bool = False  # it is a name or a setting
    compares: str = ""  # of Δ and p: their metric's title


@dataclass(frozen=True)
class FormattedTable:
    """A table as text in cells. The first `ours` lines are measured, and the rest published."""

    columns: list[Column]
    ours: int
    sentences: list[str]
    notes: list[str]
    citations: dict[str, str]

    @property
    def caption(self) -> str:
        return " ".join(self.sentences)

    @property
    def lines(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def format_cells(layout: Layout, for_print: bool = False, mark: str = "Bold") -> FormattedTable:
    """`for_print` gives headings in words, in place of the names that one types."""
    choices = layout.choices
    common_n = _common_n(layout)
    counts = []
    if common_n is None:
        counts.append("n")
    if not choices.metrics or "params" in choices.metrics:
        counts.append("params")
    under_each_pivot = [name for name in counts if _varies_along_a_line(layout, name)]

    columns = list(_labels(layout, for_print))
    for name in counts:
        if name not in under_each_pivot:
            columns.append(_counts(layout, name, for_print, None))
    places = {metric: _places(layout, metric) for metric in layout.metrics}
    for pivot in layout.pivots:
        own = [_counts(layout, name, for_print, pivot) for name in under_each_pivot]
        for metric in layout.metrics:
            own += _metric_columns(layout, pivot, metric, for_print, places[metric])
        group = _pivot_title(layout, pivot, for_print)
        for column in own:
            columns.append(column._replace(group=group))
    return FormattedTable(
        columns,
        ours=sum(not line.source for line in layout.lines),
        sentences=list(captions.sentences(layout, common_n, mark)),
        notes=list(captions.notes(layout)),
        citations=captions.citations(layout),
    )


def _title(layout: Layout, name: str, for_print: bool) -> str:
    label = layout.choices.labels.get(name)
    if label:
        return label
    return heading(name, name in layout.own) if for_print else name


def _common_n(layout: Layout) -> int | None:
    """The number of seeds, if all rows share it and it can move from a column to the caption."""
    if not layout.choices.metrics or "n" in layout.choices.metrics:
        return None
    texts = {_seeds(row) for row in layout.ours}
    if len(texts) != 1:
        return None
    (text,) = texts
    return int(text) if text.isdecimal() and text != "0" else None


def _varies_along_a_line(layout: Layout, name: str) -> bool:
    for line in layout.lines:
        texts = {_COUNTS[name](row) for row in line.rows.values()}
        if len(texts - {EMPTY}) > 1:
            return True
    return False


def _seeds(row: Row) -> str:
    if row.get("n") is None:
        return EMPTY
    lost = (row.get("failed") or 0) + (row.get("missing") or 0)
    return f"{row['n']} of {row['n'] + lost}" if lost else str(row["n"])


def _size(row: Row) -> str:
    if row.get("params") is None:
        return EMPTY
    if row.get("short_params"):  # a paper's own digits
        return row["short_params"] if row["params"] >= 100_000 else f"{row['params'] / 1000:g}K"
    return size(row["params"])


_COUNTS = {"n": _seeds, "params": _size}


def _counts(layout: Layout, name: str, for_print: bool, pivot: Pivot | None) -> Column:
    """The column `n` or `params`, under one pivot or for the whole line."""

    def cell(line: Line) -> Cell:
        for key, row in line.rows.items():
            if pivot is not None and key != pivot:
                continue
            text = _COUNTS[name](row)
            if text != EMPTY:
                return Cell(text)
        return Cell(EMPTY)

    return Column(_title(layout, name, for_print), [cell(line) for line in layout.lines])


def _labels(layout: Layout, for_print: bool) -> Iterator[Column]:
    """The columns of names and settings.

    A published line's name and mark go in the `config` column, or else in the first.
    """
    marks = captions.source_marks(layout)
    labels = layout.choices.labels
    names = [line.labels["config"] for line in layout.lines]
    if for_print:  # a matrix's values need not be both in the name and beside it
        names = [name if name in labels else without_axes(name, layout.labels) for name in names]
    keys = [key for key in layout.labels if key != "config" or any(names)]
    for key in keys:
        takes_the_mark = key == "config" if "config" in keys else key == keys[0]
        cells = []
        for line, name in zip(layout.lines, names, strict=True):
            if key == "config":
                text = relabelled(name, labels) if name else EMPTY
            elif line.source and takes_the_mark:
                text = _label_text(name, labels)
            else:
                text = _label_text(line.labels.get(key), labels)
            if line.source and takes_the_mark:
                text += f" {marks[line.source]}"
            cells.append(Cell(text))
        is_text = not is_setting(key) or key == keys[0]
        title = _title(layout, key, for_print)
        yield Column(title, _told_apart(cells, key, layout), is_text=is_text, is_label=True)


def _label_text(value: Any, labels: dict[str, str]) -> str:
    if value in (None, ""):
        return EMPTY
    text = format_value(value, 3)
    return labels.get(text, text)


def _told_apart(cells: list[Cell], key: str, layout: Layout) -> list[Cell]:
    """The cells, with more digits if two values of the setting were rounded to the same text."""
    values = [line.labels.get(key) for line in layout.lines]
    pairs = list(zip(cells, values, strict=True))
    shown = {(cell.text, value) for cell, value in pairs if type(value) is float}
    if len({text for text, _ in shown}) == len(shown):
        return cells
    return [Cell(format_value(value, 6)) if type(value) is float else cell for cell, value in pairs]


def _pivot_title(layout: Layout, pivot: Pivot, for_print: bool) -> str:
    equals = " = " if for_print else "="
    parts = []
    for key, value in zip(layout.choices.columns, pivot, strict=True):
        text = format_value(value, 10)
        if text in layout.choices.labels:
            text = layout.choices.labels[text]
        elif is_setting(key):
            text = _title(layout, key, for_print) + equals + text
        parts.append(text)
    return ", ".join(parts)


def _spread(row: Row, metric: str, layout: Layout) -> float | None:
    if f"{metric}_draws" in row:
        return (row[f"{metric}_high"] - row[f"{metric}_low"]) / 2
    if layout.choices.spread != "interval" or row[f"{metric}_std"] is None:
        return row[f"{metric}_std"]
    return row[f"{metric}_high"] - row[f"{metric}_mean"]


def _places(layout: Layout, metric: str) -> int:
    if layout.choices.digits is not None:
        return layout.choices.digits
    means = []
    spreads = []
    for row in layout.ours:
        if row[f"{metric}_n"]:
            means.append(row[f"{metric}_mean"])
            spread = _spread(row, metric, layout)
            if spread:
                spreads.append(spread)
    return decimals(layout.metric(metric), means, spreads)


def _metric_columns(
    layout: Layout, pivot: Pivot, metric: str, for_print: bool, places: int
) -> Iterator[Column]:
    """A metric's column under one pivot; and its Δ and p, if it is compared with a baseline."""
    title = _title(layout, metric, for_print)
    rows = [line.rows.get(pivot, {}) for line in layout.lines]
    yield Column(title, [_mean_cell(row, metric, layout, places) for row in rows])
    if metric in layout.compared:
        yield Column("Δ", [_difference_cell(row, metric, places) for row in rows], compares=title)
        yield Column("p", [_p_cell(row, metric) for row in rows], compares=title)


def _mean_cell(row: Row, metric: str, layout: Layout, places: int) -> Cell:
    if row.get("source"):
        return Cell(row.get(f"{metric}_quoted", EMPTY))
    n = row.get(f"{metric}_n")
    if not n:
        return Cell(EMPTY)
    text = fixed(row[f"{metric}_mean"], places)
    spread = _spread(row, metric, layout)
    if f"{metric}_draws" in row:
        text += _bounds(row[f"{metric}_low"], row[f"{metric}_high"], places)
    elif spread is not None:
        text += f" ± {fixed(spread, places)}"
    if n != row["n"]:
        text += f" (n={n})"
    return Cell(text, bool(row.get(f"{metric}_best")))


def _difference_cell(row: Row, metric: str, places: int) -> Cell:
    difference = row.get(f"{metric}_diff")
    if difference is None:
        return Cell("baseline" if row.get("is_baseline") else EMPTY)
    text = fixed(difference, places, signed=True)
    low = row.get(f"{metric}_diff_low")
    high = row.get(f"{metric}_diff_high")
    if low is not None and high is not None:
        text += _bounds(low, high, places)
    return Cell(text)


def _bounds(low: float, high: float, places: int) -> str:
    return f" [{fixed(low, places)}, {fixed(high, places)}]"


def _p_cell(row: Row, metric: str) -> Cell:
    p = row.get(f"{metric}_p_holm")
    return Cell(EMPTY if p is None else probability(p))


def decimals(metric: Metric, means: Sequence[float], spreads: Sequence[float]) -> int:
    """A column's decimals: two for percentages, else three digits; more for a small spread."""
    largest = max(map(abs, means), default=0)
    usual = metric.decimals or (2 - _exponent(largest) if largest else 2)
    typical = median(spreads) if spreads else 0
    needed = -_exponent(2 * typical) if typical > 10**-_MOST_DECIMALS else 0
    return min(max(usual, needed, 0), _MOST_DECIMALS)


def fixed(value: float, places: int, signed: bool = False) -> str:
    """With that many decimals, and never as -0.00."""
    sign = "+" if signed else ""
    return f"{value:{sign}z.{places}f}"


def size(params: float) -> str:
    """A model's size as papers give it: 9,980, 45.6K or 0.14M."""
    if round(params) < 10_000:
        return f"{params:,.0f}"
    if params < 99_950:
        return f"{params / 1000:.1f}K"
    if params < 995_000:
        return f"{params / 1e6:.2f}M"
    return f"{params / 1e6:.1f}M"


def probability(p: float) -> str:
    if p < 0.001:
        return "<0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(value))
