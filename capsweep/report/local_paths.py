"""Keeping this machine's folders out of a page that is sent to others."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

from capsweep.tables.cells import Cell, Column, FormattedTable
from capsweep.tables.frames import Frame

_START = r"(?<![\w./~)\]<%…-])(?:(?:file|sqlite)://+)?~?/"
_QUOTED_FOLDERS = re.compile(rf"(?<=['\"]){_START}(?:[^/'\"\n]+/)+(?=[^/'\"\n]*['\"])")
_FOLDERS = re.compile(rf"{_START}(?:[^/\s'\",;]+/)+")
_GONE = "…/"


class PathRemover:
    """Cuts each absolute path in a text down to its last name, as in `…/weights.pt`.

    Only a `known` or a quoted path is found whole if it has spaces.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        folders: set[str] = set()
        for path in map(PurePath, known):
            if path.is_absolute():
                folders.update(str(one) for one in (path, *path.parents) if " " in str(one))
        self._with_spaces = sorted(folders, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        if "/" not in text:
            return text
        for folder in self._with_spaces:
            text = text.replace(f"{folder}/", "/folder/")
        text = _QUOTED_FOLDERS.sub(_GONE, text)
        return _FOLDERS.sub(_GONE, text)

    def from_columns(self, columns: Iterable[Column]) -> list[Column]:
        cleaned = []
        for column in columns:
            cells = [Cell(self(cell.text), cell.bold) for cell in column.cells]
            title, group = self(column.title), self(column.group)
            cleaned.append(column._replace(title=title, cells=cells, group=group))
        return cleaned

    def from_table(self, table: FormattedTable) -> FormattedTable:
        return replace(
            table,
            columns=self.from_columns(table.columns),
            sentences=list(map(self, table.sentences)),
            notes=list(map(self, table.notes)),
        )

    def from_frame(self, frame: Frame) -> Frame:
        columns = list(map(self, frame.columns))
        rows = []
        for row in frame.rows:
            rows.append(dict(zip(columns, map(self._from_cell, row.values()), strict=True)))
        return Frame(columns, rows, frozenset(map(self, frame.floats)))

    def _from_cell(self, value: object) -> object:
        return self(value) if isinstance(value, str) else value
