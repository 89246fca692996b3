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
    """The classes keep Jupyter from setting a name with dollar signs as mathematics."""
    notes = "".join(f"<p>{escape(note)}</p>" for note in (table.caption, *table.notes))
    body = _table(table.columns, table.ours, _LONGEST_TEXT)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}{notes}</div>'


def fitting(columns: Sequence[Column], ours: int, name: str) -> str:
    """The whole table has the id `name`. Published rows follow the first `ours`."""
    whole = _table(columns, ours, _LONGEST_TEXT, name)
    forms = [(sum(_width(column, _LONGEST_TEXT) for column in columns), whole)]
    for room in (room for room in _WIDTHS if room < forms[-1][0]):
        longest = min(_LONGEST_TEXT, int(_NAME_SHARE * room))
        parts = list(_parts(columns, room, longest))
        width = max(sum(_width(column, longest) for column in part) for part in parts)
        if width < forms[-1][0]:
            forms.append((width, "".join(_table(part, ours, longest) for part in parts)))
    rules = "".join(
        f"@container (width < {width}ch) {{ .{name}-{n} {{ display: none }} "
        f".{name}-{n + 1} {{ display: block }} }}\n"
        for n, (width, _) in enumerate(forms[:-1])
    )
    shown = "".join(
        f'<div class="{name}-{n}"{" hidden" * bool(n)}>{form}</div>\n'
        for n, (_, form) in enumerate(forms)
    )
    return f'<style>\n{rules}</style>\n<div class="fitting">\n{shown}</div>'


def _parts(columns: Sequence[Column], room: int, longest: int) -> Iterator[list[Column]]:
    """A metric stays with its Δ and p where there is room."""
    names, rest = _row_names(columns)
    room -= _width(names, longest)
    units: list[list[Column]] = []
    for column in rest:
        units += [[*units.pop(), column]] if column.compares else [[column]]
    part: list[Column] = []
    for unit in units:
        fits = sum(_width(column, longest) for column in unit) <= room
        for piece in [unit] if fits else [[column] for column in unit]:
            if part and sum(_width(column, longest) for column in (*part, *piece)) > room:
                yield [names, *part]
                part = []
            if not part and (metric := piece[0].compares):
                piece = [piece[0]._replace(title=f"{metric}: {piece[0].title}"), *piece[1:]]
            part += piece
    yield [names, *part]


def _row_names(columns: Sequence[Column]) -> tuple[Column, list[Column]]:
    """The first column, joined with any labels that tell the rows further apart; and the rest."""

    def rows(some: list[Column]) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in some), strict=True))

    names, rest = [columns[0]], list[Column]()
    for column in columns[1:]:
        tells = column.is_label and len({*rows([*names, column])}) > len({*rows(names)})
        (names if tells or column.is_text else rest).append(column)
    texts = (", ".join(c.text for c in row if c.text != EMPTY) or EMPTY for row in rows(names))
    title = ", ".join(column.title for column in names)
    return Column(title, list(map(Cell, texts)), names[0].group, True, True), rest


def _width(column: Column, longest: int) -> int:
    """Headings and labels wrap, and numbers do not."""
    cells = max((cell_len(c.text) * (_BOLD if c.bold else 1) for c in column.cells), default=0)
    word = max(map(cell_len, f"{column.group} {column.title}".split()), default=0)
    cells = min(cells, longest) if column.is_label else cells
    return math.ceil(max(cells, min(word, longest))) + _PADDING


def _table(columns: Sequence[Column], ours: int, longest: int, name: str = "") -> str:
    def tag(kind: str, column: Column, text: str) -> str:
        return f"<{kind}{' class=text' * column.is_text}>{text}</{kind}>"

    def content(cell: Cell, column: Column) -> str:
        text = _wrapping(cell.text, longest) if column.is_label else escape(cell.text)
        return f"<b>{text}</b>" if cell.bold else text

    head = [[tag("th", column, _heading(column.title, longest)) for column in columns]]
    if any(column.group for column in columns):
        groups = itertools.groupby(column.group for column in columns)
        head.insert(0, [_group(group, len([*own]), longest) for group, own in groups])
    body = zip(*([tag("td", c, content(x, c)) for x in c.cells] for c in columns), strict=True)
    return (
        f"<table{f' id={name}' * bool(name)}>\n<thead>\n"
        + "".join(f"<tr>{''.join(line)}</tr>\n" for line in head)
        + "</thead>\n<tbody>\n"
        + "".join(
            f"<tr{' class=last' * (number == ours)}>{''.join(line)}</tr>\n"
            for number, line in enumerate(body, 1)
        )
        + "</tbody>\n</table>\n"
    )


def _group(title: str, span: int, longest: int) -> str:
    text = f"<div>{_heading(title, longest)}</div>" if title else ""
    return f"<th class=group colspan={span}>{text}</th>"


def _heading(text: str, longest: int) -> str:
    return " ".join(_wrapping(word, longest) for word in text.split())


def _wrapping(text: str, longest: int) -> str:
    if cell_len(text) <= longest:
        return escape(text)
    return f'<span class=long style="max-width: {longest}ch">{escape(text)}</span>'
