"""Between DataFrames and plain rows, in which an empty cell is `None`."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import pandas as pd

from capsweep.study.figures import is_figure

Row = dict[str, Any]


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
        elif is_figure(column) or column in floats or (filled and filled <= {int, float}):
            series[column] = pd.Series(values, dtype=float)
        else:
            series[column] = pd.Series(values, dtype=object).infer_objects()
    return pd.DataFrame(series)
