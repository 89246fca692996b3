"""Between DataFrames, plain rows and CSV. An empty cell is `None` in a row.

In CSV a user's text stays text: a cell that could start a formula gets an apostrophe.
"""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

import pandas as pd

from capsweep.metrics import is_metric

Row = dict[str, Any]
OWN = "own_metrics"  # in a table's `attrs`: the columns of a user's metrics, with their directions


def rows_of(frame: pd.DataFrame) -> list[Row]:
    names = list(frame.columns)
    columns = [frame[name].to_numpy(object, na_value=None).tolist() for name in names]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def typed(rows: Sequence[Row], columns: Iterable[str], floats: Container[str] = ()) -> pd.DataFrame:
    """Figures become numbers, and whole numbers stay whole beside empty cells."""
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


_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_csv(frame: pd.DataFrame) -> str:
    text = [column for column in frame if not pd.api.types.is_numeric_dtype(frame[column])]
    safe = frame.assign(**{column: frame[column].map(guarded) for column in text})
    return safe.to_csv(index=False, header=list(map(guarded, frame)), lineterminator="\n")


def as_text(cell: str) -> str:
    """Undo the guard."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
