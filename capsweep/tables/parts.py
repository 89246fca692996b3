"""Splitting a wide table into parts, for HTML and LaTeX. Widths are counted in digits."""

import itertools
import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from capsweep.tables.cells import EMPTY, Cell, Column

_PADDING = 2  # of a cell
_BOLD = 1.1
_NAME_SHARE = 0.4  # of a part's width; longer text wraps
LONGEST_TEXT = 40


def longest_text(room: int) -> int:
    """The width at which a name wraps, in a part that has this much room."""
    return min(LONGEST_TEXT, int(_NAME_SHARE * room))


def split(columns: Sequence[Column], room: int, fold: bool = False) -> list[list[Column]]:
    """Tables of at most this width, each starting with the rows' names.

    A metric is never parted from its Δ and p. With `fold`, they go under it in its own cells
    if there is no room beside it.
    """
    longest = longest_text(room)
    names, rest = _row_names(columns)
    room -= total_width([names], longest)
    parts: list[list[Column]] = [[]]
    for block in _blocks(rest, room, longest):
        if fold and len(block) > 1 and total_width(block, longest) > room:
            block = [_folded(block)]
        if parts[-1] and total_width(parts[-1] + block, longest) > room:
            parts.append([])
        parts[-1] += block
    return [[names, *part] for part in parts]


def _blocks(columns: list[Column], room: int, longest: int) -> Iterator[list[Column]]:
    """The columns that stay together: all under one heading if they fit, or else a metric's."""
    for group, members in itertools.groupby(columns, lambda column: column.group):
        under_it = list(members)
        if group and total_width(under_it, longest) <= room:
            yield under_it
        else:
            yield from _by_metric(under_it)


def _by_metric(columns: list[Column]) -> list[list[Column]]:
    metrics: list[list[Column]] = []
    for column in columns:
        if column.compares:
            metrics[-1].append(column)
        else:
            metrics.append([column])
    return metrics


def _folded(columns: list[Column]) -> Column:
    """A metric's column, with its Δ and p as further lines of each cell."""
    metric, *comparisons = columns
    cells = []
    for mean, *others in lines_of(columns):
        lines = [mean.text]
        for column, cell in zip(comparisons, others, strict=True):
            if cell.text.isalpha():  # the baseline
                lines.append(cell.text)
            elif cell.text != EMPTY:
                lines.append(f"{column.title} {cell.text}")
        cells.append(Cell("\n".join(lines), mean.bold))
    return metric._replace(cells=cells)


def _row_names(columns: Sequence[Column]) -> tuple[Column, list[Column]]:
    """The first column, joined with any labels that tell the rows further apart; and the rest."""
    names = [columns[0]]
    rest = []
    for column in columns[1:]:
        tells_apart = len(set(lines_of([*names, column]))) > len(set(lines_of(names)))
        if column.is_text or (column.is_label and tells_apart):
            names.append(column)
        else:
            rest.append(column)
    cells = []
    for row in lines_of(names):
        text = ", ".join(cell.text for cell in row if cell.text != EMPTY)
        cells.append(Cell(text or EMPTY))
    title = ", ".join(column.title for column in names)
    return Column(title, cells, names[0].group, is_text=True, is_label=True), rest


def lines_of(columns: Sequence[Column]) -> list[tuple[Cell, ...]]:
    return list(zip(*(column.cells for column in columns), strict=True))


def total_width(columns: Sequence[Column], longest: int) -> int:
    return sum(text_width(column, longest) + _PADDING for column in columns)


def text_width(column: Column, longest: int) -> int:
    """The room that a column's text needs. Headings and labels wrap, and numbers do not."""
    cells = max(map(_cell_width, column.cells), default=0)
    word = max(map(cell_len, f"{column.group} {column.title}".split()), default=0)
    if column.is_label:
        cells = min(cells, longest)
    return math.ceil(max(cells, min(word, longest)))


def _cell_width(cell: Cell) -> float:
    if not cell.bold and "\n" not in cell.text:
        return cell_len(cell.text)
    first, *others = map(cell_len, cell.text.split("\n"))
    return max([first * _BOLD if cell.bold else first, *others])
