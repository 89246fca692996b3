"""Tables as plain rows, as CSV and as DataFrames. An empty cell is `None` in a row.

Only Python's users get DataFrames, since pandas takes longer to load than most tables to make.
In CSV a user's text stays text: a cell that could start a formula gets an apostrophe.
"""

import csv
import io
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from capsweep.metrics import is_metric

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
_Item = TypeVar("_Item")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_EMPTY = type(None)


@dataclass(frozen=True)
class Frame:
    """Every row has every column. Frames share rows, so change only the copies from `rows_of`."""

    columns: list[str]
    rows: list[Row]
    floats: frozenset[str]  # the columns of real numbers, which may all be empty
    own: Mapping[str, int] = field(default_factory=dict)  # a user's metrics, with their directions

    def column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows]

    def only(self, name: str, value: Any) -> "Frame":
        """The rows that have this value in that column."""
        return replace(self, rows=[row for row in self.rows if row[name] == value])

    def without(self, name: str, value: Any) -> "Frame":
        """The rows that have another value in that column."""
        return replace(self, rows=[row for row in self.rows if row[name] != value])

    def dropping(self, names: Collection[str]) -> "Frame":
        """Without these columns."""
        kept = [name for name in self.columns if name not in names]
        rows = [{name: row[name] for name in kept} for row in self.rows]
        return replace(self, columns=kept, rows=rows)


def unique(items: Iterable[_Item]) -> list[_Item]:
    """Each item once, in the order of its first appearance."""
    return list(dict.fromkeys(items))


def keys_of(rows: Iterable[Row]) -> list[str]:
    """The keys that any of the rows has, in the order of their first appearance."""
    merged: Row = {}
    for row in rows:
        merged.update(row)
    return list(merged)


def rows_of(frame: Frame) -> list[Row]:
    return [row.copy() for row in frame.rows]


def typed(rows: Sequence[Row], columns: Iterable[str], floats: Container[str] = ()) -> Frame:
    """A frame in which metrics are numbers, and whole numbers stay whole beside empty cells."""
    cells = {}
    real = set()
    for column in columns:
        values = [row.get(column) for row in rows]
        kinds = set(map(type, values)) - {_EMPTY}
        is_whole = kinds == {int} and column not in floats
        is_numbers = bool(kinds) and kinds <= {int, float}
        if not is_whole and (is_numbers or column in floats or is_metric(column)):
            real.add(column)
            if kinds != {float}:
                values = [None if value is None else float(value) for value in values]
        if not is_whole and kinds != {str}:
            values = [value if value == value else None for value in values]  # NaN is empty
        cells[column] = values
    lines = zip(*cells.values(), strict=True)
    filled = [dict(zip(cells, line, strict=True)) for line in lines]
    return Frame(list(cells), filled, frozenset(real))


def to_pandas(frame: Frame) -> "pd.DataFrame":
    import pandas as pd

    series = {}
    for column in frame.columns:
        values = frame.column(column)
        kinds = set(map(type, values))
        if column in frame.floats:
            series[column] = pd.Series(values, dtype=float)
        elif kinds - {_EMPTY} == {int}:
            series[column] = pd.Series(values, dtype="Int64" if _EMPTY in kinds else int)
        else:
            series[column] = pd.Series(values, dtype=object).infer_objects()
    return pd.DataFrame(series)


def to_csv(frame: Frame) -> str:
    columns = []
    for name in frame.columns:
        values = frame.column(name)
        if name not in frame.floats:
            values = list(map(escape_formula, values))
        columns.append(values)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(escape_formula, frame.columns))
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def unescape_formula(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell
