"""A table as HTML, for the report and for notebooks.

A page has no scripts, and paper cannot scroll. So a wide table is also written in parts, for a few
widths, and the browser shows the widest set of parts that fits. Each part repeats the rows' names.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from html import escape

from rich.cells import cell_len

from capsweep.tables.cells import EMPTY, Cell, Column, FormattedTable

# In digits: what a laptop, a page of A4 or Letter, a small tablet and a phone have room for.
_WIDTHS = (130, 88, 60, 38)
_PADDING = 2  # of a cell, as the report's style sheet has it
_BOLD = 1.1
_NAME_SHARE = 0.4  # of a part's width; longer text wraps
_LONGEST_TEXT = 40


def for_notebook(table: FormattedTable) -> str:
    """The table and its notes. The classes keep Jupyter from reading a $ as mathematics."""
    notes = "".join(f"<p>{escape(note)}</p>" for note in (table.caption, *table.notes))
    body = _table(table.columns, table.ours, _LONGEST_TEXT)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}{notes}</div>'


def fitting(columns: Sequence[Column], ours: int, name: str) -> str:
    """The table whole and in parts, with the styles that show the form that fits.

    The whole table has the id `name`. Published rows follow the first `ours`.
    """
    forms = [_table(columns, ours, _LONGEST_TEXT, name)]
    width = _total_width(columns, _LONGEST_TEXT)  # of the last form
    rules = ""
    for room in _WIDTHS:
        if room >= width:
            continue
        longest = min(_LONGEST_TEXT, int(_NAME_SHARE * room))
        parts = list(_parts(columns, room, longest))
        widest_part = max(_total_width(part, longest) for part in parts)
        if widest_part < width:
            rules += (
                f"@container (width < {width}ch) {{ .{name}-{len(forms) - 1} {{ display: none }} "
                f".{name}-{len(forms)} {{ display: block }} }}\n"
            )
            forms.append("".join(_table(part, ours, longest) for part in parts))
            width = widest_part
    shown = ""
    for index, form in enumerate(forms):
        hidden = " hidden" if index else ""
        shown += f'<div class="{name}-{index}"{hidden}>{form}</div>\n'
    return f'<style>\n{rules}</style>\n<div class="fitting">\n{shown}</div>'


def _parts(columns: Sequence[Column], room: int, longest: int) -> Iterator[list[Column]]:
    """Split the columns into tables of at most this width, each starting with the rows' names."""
    names, rest = _row_names(columns)
    room -= _width(names, longest)
    part: list[Column] = []
    for first, *others in _unbroken(rest, room, longest):
        if part and _total_width([*part, first, *others], longest) > room:
            yield [names, *part]
            part = []
        if not part and first.compares:  # a Δ or p that is parted from its metric names it
            first = first._replace(title=f"{first.compares}: {first.title}")
        part += [first, *others]
    yield [names, *part]


def _unbroken(columns: list[Column], room: int, longest: int) -> Iterator[list[Column]]:
    """The columns that stay together: a metric with its Δ and p, where there is room for them."""
    groups: list[list[Column]] = []
    for column in columns:
        if column.compares:
            groups[-1].append(column)
        else:
            groups.append([column])
    for group in groups:
        if _total_width(group, longest) <= room:
            yield group
        else:
            for column in group:
                yield [column]


def _row_names(columns: Sequence[Column]) -> tuple[Column, list[Column]]:
    """The first column, joined with any labels that tell the rows further apart; and the rest."""
    names = [columns[0]]
    rest = []
    for column in columns[1:]:
        tells_apart = column.is_label and len(set(_rows([*names, column]))) > len(set(_rows(names)))
        if tells_apart or column.is_text:
            names.append(column)
        else:
            rest.append(column)
    cells = []
    for row in _rows(names):
        text = ", ".join(cell.text for cell in row if cell.text != EMPTY)
        cells.append(Cell(text or EMPTY))
    title = ", ".join(column.title for column in names)
    return Column(title, cells, names[0].group, is_text=True, is_label=True), rest


def _rows(columns: Sequence[Column]) -> list[tuple[Cell, ...]]:
    return list(zip(*(column.cells for column in columns), strict=True))


def _total_width(columns: Sequence[Column], longest: int) -> int:
    return sum(_width(column, longest) for column in columns)


def _width(column: Column, longest: int) -> int:
    """The room that a column needs. Headings and labels wrap, and numbers do not."""
    cells = max((cell_len(c.text) * (_BOLD if c.bold else 1) for c in column.cells), default=0)
    word = max(map(cell_len, f"{column.group} {column.title}".split()), default=0)
    if column.is_label:
        cells = min(cells, longest)
    return math.ceil(max(cells, min(word, longest))) + _PADDING


def _table(columns: Sequence[Column], ours: int, longest: int, name: str = "") -> str:
    lines = [f"<table id={name}>" if name else "<table>", "<thead>"]
    if any(column.group for column in columns):
        groups = ""
        for title, members in itertools.groupby(columns, lambda column: column.group):
            groups += _group(title, len(list(members)), longest)
        lines.append(f"<tr>{groups}</tr>")
    titles = [_tag("th", column, _heading(column.title, longest)) for column in columns]
    lines += [f"<tr>{''.join(titles)}</tr>", "</thead>", "<tbody>"]
    for number, row in enumerate(_rows(columns), 1):
        line = "<tr class=last>" if number == ours else "<tr>"
        for column, cell in zip(columns, row, strict=True):
            text = _wrapping(cell.text, longest) if column.is_label else escape(cell.text)
            line += _tag("td", column, f"<b>{text}</b>" if cell.bold else text)
        lines.append(f"{line}</tr>")
    lines += ["</tbody>", "</table>"]
    return "\n".join(lines) + "\n"


def _tag(kind: str, column: Column, content: str) -> str:
    attributes = " class=text" if column.is_text else ""
    return f"<{kind}{attributes}>{content}</{kind}>"


def _group(title: str, span: int, longest: int) -> str:
    text = f"<div>{_heading(title, longest)}</div>" if title else ""
    return f"<th class=group colspan={span}>{text}</th>"


def _heading(text: str, longest: int) -> str:
    return " ".join(_wrapping(word, longest) for word in text.split())


def _wrapping(text: str, longest: int) -> str:
    if cell_len(text) <= longest:
        return escape(text)
    return f'<span class=long style="max-width: {longest}ch">{escape(text)}</span>'
