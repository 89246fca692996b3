"""Keeping this machine's folders out of a page that is sent to others."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

import pandas as pd

from capsweep.tables.cells import Cell, Column, FormattedTable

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

    def from_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        cleaned = frame.copy()
        for name in frame.select_dtypes(exclude=["number", "bool"]):
            cleaned[name] = frame[name].map(self._from_cell)
        return cleaned.rename(columns=self)

    def _from_cell(self, value: object) -> object:
        return self(value) if isinstance(value, str) else value
