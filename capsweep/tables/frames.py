"""Between DataFrames, plain rows and CSV. An empty cell is `None` in a row.

In CSV a user's text stays text: a cell that could start a formula gets an apostrophe.
"""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, TypeVar

import pandas as pd

from capsweep.metrics import is_metric

Row = dict[str, Any]
_Item = TypeVar("_Item")
OWN = "own_metrics"  # in a table's `attrs`: the columns of a user's metrics, with their directions
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def unique(items: Iterable[_Item]) -> list[_Item]:
    """Each item once, in the order of its first appearance."""
    return list(dict.fromkeys(items))


def keys_of(rows: Iterable[Row]) -> list[str]:
    """The keys that any of the rows has, in the order of their first appearance."""
    merged: Row = {}
    for row in rows:
        merged.update(row)
    return list(merged)


def rows_of(frame: pd.DataFrame) -> list[Row]:
    names = list(frame.columns)
    columns = [frame[name].to_numpy(object, na_value=None).tolist() for name in names]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def typed(rows: Sequence[Row], columns: Iterable[str], floats: Container[str] = ()) -> pd.DataFrame:
    """A frame in which metrics are numbers, and whole numbers stay whole beside empty cells."""
    series = {}
    for column in columns:
        values = [row.get(column) for row in rows]
        kinds = set(map(type, values))
        filled = kinds - {type(None)}
        if filled == {int} and column not in floats:
            series[column] = pd.Series(values, dtype=int if kinds == filled else "Int64")
        elif is_metric(column) or column in floats or (filled and filled <= {int, float}):
            series[column] = pd.Series(values, dtype=float)
        else:
            series[column] = pd.Series(values, dtype=object).infer_objects()
    return pd.DataFrame(series)


def to_csv(frame: pd.DataFrame) -> str:
    escaped = {}
    for column in frame:
        if not pd.api.types.is_numeric_dtype(frame[column]):
            escaped[column] = frame[column].map(escape_formula)
    header = [escape_formula(column) for column in frame]
    return frame.assign(**escaped).to_csv(index=False, header=header, lineterminator="\n")


def escape_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def unescape_formula(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell
