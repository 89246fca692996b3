"""The rows of a table of images, as any spreadsheet or program may have saved it."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from capsweep.data.own.columns import all_keys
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
    """`None` if it has no column of files. `names_picture` tells whether a cell names an image."""
    suffix = where.rpartition(".")[2].lower()
    if suffix == "parquet":
        return _from_records(enumerate(_parquet_records(content, where), 1), where, None)
    text, encoding = decode_text(content, where)
    text = unicodedata.normalize("NFC", text)
    if suffix == "json":
        return _from_json(_parsed(text, where), where, encoding)
    lines = io.StringIO(text, newline="").readlines()
    if suffix in ("jsonl", "ndjson"):
        records = []
        for number, line in enumerate(lines, 1):
            if line.strip():
                records.append((number, _parsed(line, f"{where}:{number}")))
        return _from_records(records, where, encoding)
    if suffix == "txt" and not any(find_separator(line) for line in lines[:5] if line[0] != "#"):
        lines = [_with_tabs(line.strip(), names_picture) for line in lines]
    found = _named_header(lines) or _header_above_pictures(lines, names_picture)
    if found is None:
        return None
    start, separator, header = found
    titles = header
    if not header:
        width = len(_cells(lines[start], separator))
        titles = [f"column_{place + 1}" for place in range(width)]
    rows = _rows(lines, start, separator, titles, where)
    return _table(titles, rows, where, bool(header), encoding)


def _table(
    titles: list[str], rows: Rows, where: str, has_header: bool, encoding: str | None
) -> Table:
    names = list(map(column_name, titles))
    columns = {}
    typed = {}
    for place, name in enumerate(names):
        if not name:
            continue
        if names.count(name) > 1:
            raise InputError(f"{where} has two columns named {name}")
        columns[name] = [cells[place] for _, cells in rows]
        typed[name] = titles[place]
    return Table(columns, typed, [line for line, _ in rows], has_header, encoding)


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _named_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Where the rows start, the separator, and a header with a usual name for the files."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        separator = find_separator(line)
        if separator:
            header = _cells(line, separator)
            if len(header) > 1 and set(map(column_name, header)) & set(FILE_COLUMNS):
                return number, separator, header
    return None


def _header_above_pictures(
    lines: list[str], names_picture: Callable[[str], bool]
) -> tuple[int, str, list[str]] | None:
    """The same, from the first line that names an image. A plain list has an empty header."""
    for number, line in enumerate(lines[:_LINES_SEARCHED]):
        if line.startswith("#"):
            continue
        separator = find_separator(line) or "\t"
        cells = _cells(line, separator)
        picture_places = [place for place, cell in enumerate(cells) if names_picture(cell)]
        if not picture_places:
            continue
        place = picture_places[0]
        as_wide = {}  # the lines above it that have as many cells
        for above in range(number):
            row = _cells(lines[above], separator)
            if len(row) == len(cells):
                as_wide[above] = row
        headers = [above for above, row in as_wide.items() if _may_be_header(row, place)]
        if not headers:
            return min(as_wide, default=number), separator, []
        # pandas leaves its index without a title, and so does a row of units.
        titled = [above for above in headers if as_wide[above][place]]
        nearest = max(titled or headers)
        header = as_wide[nearest]
        if not header[place] and len(picture_places) == 1:
            header[place] = "file"
        return nearest + 1, separator, header
    return None


def _may_be_header(row: list[str], file_place: int) -> bool:
    title = row[file_place]
    if is_picture(title) or re.search(r"[\d/]", title):
        return False
    return any(row[1:] or row)


def _with_tabs(line: str, names_picture: Callable[[str], bool]) -> str:
    """A list has spaces between its cells, and perhaps in the name that comes first."""
    if line.startswith("#") or not line:
        return "\n"
    for cells in ([line], line.rsplit(None, 1)):
        if names_picture(cells[0]):
            return "\t".join(cells) + "\n"
    return "\t".join(line.split()) + "\n"


def _rows(lines: list[str], start: int, separator: str, titles: list[str], where: str) -> Rows:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    needed = max(place for place, title in enumerate(titles) if title) + 1
    unclosed = re.compile(rf"[\r\n].*{re.escape(separator)}.*[\r\n]$", re.S)
    rows = []
    try:
        for raw in reader:
            line = start + reader.line_num
            cells = [cell.strip() for cell in raw]
            if not any(cells):
                continue
            if any(cells[len(titles) :]):
                raise InputError(
                    f"{where}:{line} has {len(cells)} cells under {len(titles)} columns; "
                    f"put quotes around a cell that holds {separator!r}"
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
    import pyarrow.parquet  # it takes 0.1 s, which every worker would pay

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
    titles = all_keys(record for _, record in records)
    rows = []
    for line, record in records:
        cells = [_as_cell(record.get(key)) for key in titles]
        rows.append((line, cells))
    return _table(titles, rows, where, True, encoding)


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()
