"""The rows of a table of images, as any spreadsheet or program may have saved it."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from capsweep.data.own.decoding import is_picture
from capsweep.errors import InputError
from capsweep.text import decode_text, find_separator

FILE_COLUMNS = (
    *("file_name", "file", "filename", "file_path", "filepath", "path", "image_path", "image"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")
_MOST_TITLE_LINES = 50
_LINES_SEARCHED = 500  # for one that names an image

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """`columns` has the cells under each name in small letters; `titles` has that name as typed."""

    columns: dict[str, list[str]]
    titles: dict[str, str]
    lines: list[int]
    has_header: bool = True
    encoding: str | None = None  # if it is a guess


def column_name(title: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", title).strip().lower()).strip("_")


def read_table(content: bytes, where: str, names_picture: Callable[[str], bool]) -> Table | None:
    """`None` if it has no column of files."""
    suffix = where.rpartition(".")[2].lower()
    if suffix == "parquet":
        return _from_records(enumerate(_parquet_records(content, where), 1), where, None)
    text, encoding = decode_text(content, where)
    text = unicodedata.normalize("NFC", text)
    lines = io.StringIO(text, newline="").readlines()
    if suffix == "json":
        return _from_json(_parsed(text, where), where, encoding)
    if suffix in ("jsonl", "ndjson"):
        filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip())
        return _from_records(((n, _parsed(s, f"{where}:{n}")) for n, s in filled), where, encoding)
    if suffix == "txt" and not any(find_separator(s) for s in lines[:5] if s[0] != "#"):
        lines = [_with_tabs(line.strip(), names_picture) for line in lines]
    if (found := _named_header(lines) or _header_above_pictures(lines, names_picture)) is None:
        return None
    start, mark, header = found
    titles = header or [f"column_{n + 1}" for n in range(len(_cells(lines[start], mark)))]
    rows = _rows(lines, start, mark, titles, where)
    return _table(titles, rows, where, bool(header), encoding)


def _table(
    titles: list[str], rows: Rows, where: str, has_header: bool, encoding: str | None
) -> Table:
    names = [column_name(title) for title in titles]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{where} has two columns named {repeated[0]}")
    columns = {name: [cells[n] for _, cells in rows] for n, name in enumerate(names) if name}
    typed = {name: title for name, title in zip(names, titles, strict=True) if name}
    return Table(columns, typed, [line for line, _ in rows], has_header, encoding)


def _cells(line: str, mark: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _named_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Where the rows start, the separator, and the header."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        if mark := find_separator(line):
            header = _cells(line, mark)
            if len(header) > 1 and set(map(column_name, header)) & set(FILE_COLUMNS):
                return number, mark, header
    return None


def _header_above_pictures(
    lines: list[str], names_picture: Callable[[str], bool]
) -> tuple[int, str, list[str]] | None:
    """The files' column may have any name, and a list may have no header."""
    for number, line in enumerate(lines[:_LINES_SEARCHED]):
        cells = _cells(line, mark := find_separator(line) or "\t")
        if line.startswith("#") or not any(pictures := [names_picture(cell) for cell in cells]):
            continue
        place = pictures.index(True)
        above = ((n, _cells(lines[n], mark)) for n in reversed(range(number)))
        headers = [
            (n, header)
            for n, header in above
            if len(header) == len(cells) and any(header[1:] or header)
            if not (is_picture(header[place]) or re.search(r"[\d/]", header[place]))
        ]
        if headers:  # pandas leaves its index without a title, and so does a row of units
            n, header = max(headers, key=lambda found: bool(found[1][place]))
            header[place] = header[place] or ("" if sum(pictures) > 1 else "file")
            return n + 1, mark, header
        first = next(n for n, one in enumerate(lines) if len(_cells(one, mark)) == len(cells))
        return first, mark, []
    return None


def _with_tabs(line: str, names_picture: Callable[[str], bool]) -> str:
    """A list has spaces between its cells, and perhaps in the name that comes first."""
    if line.startswith("#") or not line:
        return "\n"
    ways = ([line], line.rsplit(None, 1))
    return "\t".join(next((way for way in ways if names_picture(way[0])), line.split())) + "\n"


def _rows(lines: list[str], start: int, mark: str, titles: list[str], where: str) -> Rows:
    reader = csv.reader(lines[start:], delimiter=mark, skipinitialspace=True)
    needed = max(place for place, title in enumerate(titles) if title) + 1
    unclosed = re.compile(rf"[\r\n].*{re.escape(mark)}.*[\r\n]$", re.S)
    rows = []
    try:
        for raw in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in raw]
            if not any(cells):
                continue
            if any(cells[len(titles) :]):
                raise InputError(
                    f"{where}:{line} has {len(cells)} cells under {len(titles)} columns; "
                    f"put quotes around a cell that holds {mark!r}"
                )
            if len(cells) < needed:
                raise InputError(f"{where}:{line} has {len(cells)} cells under {needed} columns")
            if any(map(unclosed.search, raw)):
                raise InputError(f"{where}:{line} ends inside a quote that was never closed")
            rows.append((line, cells))
    except csv.Error as error:
        raise InputError(f"{where}:{start + reader.line_num}: not valid CSV: {error}") from None
    return rows


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON: {error}") from None


def _parquet_records(content: bytes, where: str) -> list[Any]:
    import pyarrow.parquet

    try:
        return list(pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"cannot read {where}: {error}") from None


def _from_json(tree: Any, where: str, encoding: str | None) -> Table | None:
    """A list of rows, or each file's label under its name."""
    if isinstance(tree, dict) and all(isinstance(value, str | int) for value in tree.values()):
        tree = [{"file": key, "label": value} for key, value in tree.items()]
    if isinstance(tree, list) and all(isinstance(row, dict) for row in tree):
        return _from_records(enumerate(tree, 1), where, encoding)
    return None


def _from_records(records: Iterable[tuple[int, Any]], where: str, encoding: str | None) -> Table:
    records = list(records)
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{where}:{line} should be like {{"file_name": "1.png", "label": 0}}')
    titles = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(line, [_as_cell(record.get(key)) for key in titles]) for line, record in records]
    return _table(titles, rows, where, True, encoding)


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()
