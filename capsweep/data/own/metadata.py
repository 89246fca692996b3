"""`metadata.csv`, as any spreadsheet may have saved it."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from capsweep.errors import InputError

FILE_COLUMNS = (
    "file_name",
    "file",
    "filename",
    "file_path",
    "filepath",
    "path",
    "image_path",
    "image",
)
LABEL_COLUMNS = ("label", "class", "class_name", "category")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ("cp1252", "mac_roman", "cp1250", "cp1251", "cp850", "cp932", "gbk")
_MOST_TITLE_LINES = 50


@dataclass(frozen=True)
class Table:
    """Each row is its line number and its cells by column. `file` and `label` have those names."""

    rows: list[tuple[int, dict[str, str]]]
    columns: list[str]
    warning: str | None


def read_table(content: bytes, where: str, exists: Callable[[str], bool]) -> Table:
    """`exists` tells which legacy encoding gives the names of files that are really there."""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{where} is a workbook, not text; save it as CSV")
    try:
        return Table(*_parse(content.decode(_unicode_encoding(content)), where), None)
    except UnicodeDecodeError:
        pass
    best: tuple[int, Table] | None = None
    for encoding in _LEGACY:
        try:
            rows, columns = _parse(content.decode(encoding), where)
        except UnicodeDecodeError:
            continue
        warning = (
            f"{where} is not UTF-8, and was read as {encoding}; check the accents in its names"
        )
        found = sum(exists(row["file"]) for _, row in rows if not row["file"].isascii())
        if best is None or found > best[0]:
            best = (found, Table(rows, columns, warning))
    assert best is not None  # mac_roman decodes anything
    return best[1]


def _unicode_encoding(content: bytes) -> str:
    if marked := next((name for mark, name in _MARKS if content.startswith(mark)), None):
        return marked
    if b"\0" in content[:2]:
        return "utf-16-le" if content[0] else "utf-16-be"
    return "utf-8-sig"


def _parse(text: str, where: str) -> tuple[list[tuple[int, dict[str, str]]], list[str]]:
    text = unicodedata.normalize("NFC", text.rstrip("\x1a\0")).replace("\ufeff", "")
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines[:_MOST_TITLE_LINES]):
        headers = {mark: _header(line, mark) for mark in ",;\t|"}
        fitting = [mark for mark, names in headers.items() if set(FILE_COLUMNS) & set(names)]
        if (
            fitting
            and len(header := headers[mark := max(fitting, key=lambda m: len(headers[m]))]) > 1
        ):
            columns = _named(header, where)
            return _rows(lines, start + 1, mark, columns, where), [name for name in columns if name]
    raise InputError(
        f"{where} has no header that names the files' column. It should be like file,label "
        f"(the files' column may also be {', '.join(FILE_COLUMNS[:3:2])} or path)"
    )


def _header(line: str, mark: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()).strip("_") for cell in cells]


def _named(header: list[str], where: str) -> list[str]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{where} has two columns named {repeated[0]}")
    names = {"file": "file_column"}  # if another column has the files
    for proper, spellings in (("file", FILE_COLUMNS), ("label", LABEL_COLUMNS)):
        if given := next((name for name in spellings if name in header), None):
            names[given] = proper
    return [names.get(name, name) for name in header]


def _rows(
    lines: list[str], start: int, mark: str, columns: list[str], where: str
) -> list[tuple[int, dict[str, str]]]:
    reader = csv.reader(lines[start:], delimiter=mark, skipinitialspace=True)
    needed = max(place for place, name in enumerate(columns) if name) + 1
    rows = []
    try:
        for raw in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in raw]
            if not any(cells):
                continue
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{where}:{line} has {len(cells)} cells under {len(columns)} columns; "
                    f"put quotes around a cell that holds {mark!r}"
                )
            if len(cells) < needed:
                raise InputError(f"{where}:{line} has {len(cells)} cells under {needed} columns")
            row = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
            if any(re.search(rf"[\r\n].*{re.escape(mark)}.*[\r\n]$", cell, re.S) for cell in raw):
                raise InputError(f"{where}:{line} ends inside a quote that was never closed")
            rows.append((line, row))
    except csv.Error as error:
        raise InputError(f"{where}:{start + reader.line_num}: not valid CSV: {error}") from None
    return rows
