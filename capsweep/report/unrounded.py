"""A laid-out table as unrounded numbers, for CSV and JSON."""

import pandas as pd

from capsweep.report.comparing import COMPARISON
from capsweep.report.frames import typed
from capsweep.report.layout import Layout, Pivot
from capsweep.spelling import spell

_OF_A_METRIC = ("mean", "std", "n", "low", "high", "best")


def numbers(layout: Layout) -> pd.DataFrame:
    """A pivoted column's name ends in its pivot: `test_error_mean[data.train_size=10000]`."""
    own = ["n", "params"]
    for metric in layout.metrics:
        kinds = (*_OF_A_METRIC, *COMPARISON * (metric in layout.compared))
        own += [f"{metric}_{kind}" for kind in kinds]
    own += [*["baseline"] * bool(layout.compared), "failed", "missing", "note", "data"]
    names: dict[tuple[Pivot, str], str] = {}
    for pivot in layout.pivots:
        pairs = zip(layout.choices.columns, pivot, strict=True)
        ending = " ".join(f"{key}={spell(value)}" for key, value in pairs)
        names |= {(pivot, key): f"{key}[{ending}]" if pivot else key for key in own}
    quoted = any(line.source for line in layout.lines)
    labels = [*["config"] * quoted, *layout.labels, *["source"] * quoted]
    rows = [
        line.labels
        | {name: line.rows.get(pivot, {}).get(key) for (pivot, key), name in names.items()}
        for line in layout.lines
    ]
    return typed(rows, dict.fromkeys([*labels, *names.values()]))
