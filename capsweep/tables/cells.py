"""A table's cells as people read them, ready for any format to escape and print."""

import math
from collections.abc import Callable, Iterator, Sequence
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
    """Published lines follow the first `ours` lines."""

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

    def title(name: str) -> str:
        return choices.labels.get(name) or (
            heading(name, name in layout.own) if for_print else name
        )

    counts = {_seeds(row) for row in layout.ours}
    hides_n = choices.metrics and "n" not in choices.metrics and len(counts) == 1
    common_n = int(only) if hides_n and (only := counts.pop()).isdecimal() and only != "0" else None
    columns = list(_labels(layout, title, for_print))
    sizes = [] if choices.metrics and "params" not in choices.metrics else ["params"]
    once, each = list[str](), list[str]()
    for name in [*["n"] * (common_n is None), *sizes]:
        along = (
            {_COUNTS[name](row) for row in line.rows.values()} - {EMPTY} for line in layout.lines
        )
        (once if all(len(values) < 2 for values in along) else each).append(name)
    columns += [_counts(layout, name, title(name), None) for name in once]
    places = {metric: _places(layout, metric) for metric in layout.metrics}
    for pivot in layout.pivots:
        own = [_counts(layout, name, title(name), pivot) for name in each]
        for metric in layout.metrics:
            own += _metric_values(layout, pivot, metric, title(metric), places[metric])
        group = ", ".join(
            _pivot_title(key, value, title, choices.labels, for_print)
            for key, value in zip(choices.columns, pivot, strict=True)
        )
        columns += [column._replace(group=group) for column in own]
    ours = sum(not line.source for line in layout.lines)
    sentences = list(captions.sentences(layout, common_n, mark))
    return FormattedTable(
        columns, ours, sentences, list(captions.notes(layout)), captions.citations(layout)
    )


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


def _counts(layout: Layout, name: str, title: str, pivot: Pivot | None) -> Column:
    def text(line: Line) -> str:
        texts = (_COUNTS[name](row) for key, row in line.rows.items() if pivot in (None, key))
        return next((text for text in texts if text != EMPTY), EMPTY)

    return Column(title, [Cell(text(line)) for line in layout.lines])


def _labels(layout: Layout, title: Callable[[str], str], for_print: bool) -> Iterator[Column]:
    """A published line's name and mark go in the `config` column, or else in the first."""
    marks, labels = captions.source_marks(layout), layout.choices.labels
    names = [line.labels["config"] for line in layout.lines]
    if for_print:  # a matrix's values need not be both in the name and beside it
        names = [name if name in labels else without_axes(name, layout.labels) for name in names]
    keys = [key for key in layout.labels if key != "config" or any(names)]
    for key in keys:
        cells = []
        for line, name in zip(layout.lines, names, strict=True):
            marked = line.source and key == ("config" if "config" in keys else keys[0])
            value = name if marked or key == "config" else line.labels.get(key)
            text = EMPTY if value in (None, "") else _spelled(value, labels, rounded=True)
            text = relabelled(name, labels) if key == "config" and name else text
            cells.append(Cell(f"{text} {marks[line.source]}" if line.source and marked else text))
        is_text = not is_setting(key) or key == keys[0]
        yield Column(title(key), _told_apart(cells, key, layout), is_text=is_text, is_label=True)


def _told_apart(cells: list[Cell], key: str, layout: Layout) -> list[Cell]:
    """Settings that differ must not be rounded to the same text."""
    values = [line.labels.get(key) for line in layout.lines]
    shown = {(cell.text, v) for cell, v in zip(cells, values, strict=True) if type(v) is float}
    if len({text for text, _ in shown}) == len(shown):
        return cells
    pairs = zip(cells, values, strict=True)
    return [Cell(format_value(value, 6)) if type(value) is float else cell for cell, value in pairs]


def _spelled(value: Any, labels: dict[str, str], rounded: bool = False) -> str:
    text = format_value(value, 3 if rounded else 10)
    return labels.get(text, text)


def _pivot_title(
    key: str, value: Any, title: Callable[[str], str], labels: dict[str, str], for_print: bool
) -> str:
    text = _spelled(value, labels)
    if not is_setting(key) or format_value(value, 10) in labels:
        return text
    return f"{title(key)}{' = ' if for_print else '='}{text}"


def _spread(row: Row, metric: str, layout: Layout) -> float | None:
    if layout.choices.spread == "std" or row[f"{metric}_std"] is None:
        return row[f"{metric}_std"]
    return row[f"{metric}_high"] - row[f"{metric}_mean"]


def _places(layout: Layout, metric: str) -> int:
    if layout.choices.digits is not None:
        return layout.choices.digits
    rows = [row for row in layout.ours if row[f"{metric}_n"]]
    spreads = [spread for row in rows if (spread := _spread(row, metric, layout))]
    return decimals(layout.metric(metric), [row[f"{metric}_mean"] for row in rows], spreads)


def _metric_values(
    layout: Layout, pivot: Pivot, metric: str, title: str, places: int
) -> Iterator[Column]:
    def figure(row: Row) -> Cell:
        if row.get("source"):
            return Cell(row.get(f"{metric}_quoted", EMPTY))
        if not (n := row.get(f"{metric}_n")):
            return Cell(EMPTY)
        text = fixed(row[f"{metric}_mean"], places)
        if (spread := _spread(row, metric, layout)) is not None:
            text += f" ± {fixed(spread, places)}"
        return Cell(text + f" (n={n})" * (n != row["n"]), bool(row.get(f"{metric}_best")))

    def gap(row: Row) -> Cell:
        value, low, high = (row.get(f"{metric}_{k}") for k in ("diff", "diff_low", "diff_high"))
        if value is None:
            return Cell("baseline" if row.get("is_baseline") else EMPTY)
        text = fixed(value, places, signed=True)
        if low is None or high is None:
            return Cell(text)
        return Cell(f"{text} [{fixed(low, places)}, {fixed(high, places)}]")

    rows = [line.rows.get(pivot, {}) for line in layout.lines]
    yield Column(title, list(map(figure, rows)))
    if metric in layout.compared:
        yield Column("Δ", list(map(gap, rows)), compares=title)
        ps = (row.get(f"{metric}_p_holm") for row in rows)
        yield Column(
            "p", [Cell(EMPTY if p is None else probability(p)) for p in ps], compares=title
        )


_MOST_DECIMALS = 6


def decimals(metric: Metric, means: Sequence[float], spreads: Sequence[float]) -> int:
    """For a whole column: two for percentages, else three digits; more if the spreads need it."""
    largest = max(map(abs, means), default=0)
    usual = metric.decimals or (2 - _exponent(largest) if largest else 2)
    typical = median(spreads) if spreads else 0
    needed = -_exponent(2 * typical) if typical > 10**-_MOST_DECIMALS else 0
    return min(max(usual, needed, 0), _MOST_DECIMALS)


def fixed(value: float, places: int, signed: bool = False) -> str:
    """Never -0.00."""
    return f"{value:{'+' if signed else ''}z.{places}f}"


def size(params: float) -> str:
    """9,980 or 45.6K; and from there 0.14M, as papers give it."""
    if round(params) < 10_000:
        return f"{params:,.0f}"
    if params < 99_950:
        return f"{params / 1000:.1f}K"
    return f"{params / 1e6:.{2 if params < 995_000 else 1}f}M"


def probability(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.{3 if p < 0.1 else 2}f}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(value))
