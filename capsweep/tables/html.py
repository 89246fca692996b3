"""A table as HTML, for the report and for notebooks.

A page has no scripts, and paper cannot scroll. So a wide table is also written in parts, for a few
widths, and the browser shows the widest set of parts that fits. Each part repeats the rows' names.
"""

import itertools
from collections.abc import Sequence
from html import escape

from rich.cells import cell_len

from capsweep.tables.cells import Cell, Column, FormattedTable
from capsweep.tables.parts import LONGEST_TEXT, lines_of, longest_text, split, total_width

# In digits: what a laptop, a page of A4 or Letter, a small tablet and a phone have room for.
_WIDTHS = (130, 88, 60, 38)


def for_notebook(table: FormattedTable) -> str:
    """The table and its notes. The classes keep Jupyter from reading a $ as mathematics."""
    notes = "".join(f"<p>{escape(note)}</p>" for note in (table.caption, *table.notes))
    body = _table(table.columns, table.ours, LONGEST_TEXT)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}{notes}</div>'


def fitting(columns: Sequence[Column], ours: int, name: str) -> str:
    """The table whole and in parts, with the styles that show the form that fits.

    The whole table has the id `name`. Published rows follow the first `ours`.
    """
    forms = [_table(columns, ours, LONGEST_TEXT, name)]
    width = total_width(columns, LONGEST_TEXT)  # of the last form
    rules = ""
    for room in _WIDTHS:
        if room >= width:
            continue
        longest = longest_text(room)
        parts = split(columns, room, fold=True)
        widest_part = max(total_width(part, longest) for part in parts)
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


def _table(columns: Sequence[Column], ours: int, longest: int, name: str = "") -> str:
    lines = [f"<table id={name}>" if name else "<table>", "<thead>"]
    if any(column.group for column in columns):
        groups = ""
        for title, members in itertools.groupby(columns, lambda column: column.group):
            groups += _group(title, len(list(members)), longest)
        lines.append(f"<tr>{groups}</tr>")
    titles = [_tag("th", column, _heading(column.title, longest)) for column in columns]
    lines += [f"<tr>{''.join(titles)}</tr>", "</thead>", "<tbody>"]
    for number, row in enumerate(lines_of(columns), 1):
        line = "<tr class=last>" if number == ours else "<tr>"
        for column, cell in zip(columns, row, strict=True):
            line += _tag("td", column, _content(cell, column, longest))
        lines.append(f"{line}</tr>")
    lines += ["</tbody>", "</table>"]
    return "\n".join(lines) + "\n"


def _content(cell: Cell, column: Column, longest: int) -> str:
    if column.is_label:
        return _wrapping(cell.text, longest)
    first, *others = escape(cell.text).split("\n")
    if cell.bold:
        first = f"<b>{first}</b>"
    return first + "".join(f"<div class=under>{line}</div>" for line in others)


def _tag(kind: str, column: Column, content: str) -> str:
    attributes = ""
    if column.is_text:
        attributes = " class=text"
    elif column.compares:
        attributes = " class=compares"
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
