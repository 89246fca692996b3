"""Winners at the edge of their ranges, beyond which something better may lie."""

import math
from collections.abc import Iterator
from typing import Any

from capsweep.formatting import format_value
from capsweep.tables.frames import rows_of
from capsweep.tables.sources import Source

_MARGIN = 0.1  # of a range, on the scale that it is searched on


def edge_warnings(source: Source) -> Iterator[str]:
    finals = source.runs[source.runs.stage == "final"].drop_duplicates("config")
    for winner in rows_of(finals):
        for key, domain in source.space(winner["config"]).items():
            if side := edge(winner.get(key), domain):
                ends = domain.get("values") or (domain["low"], domain["high"])
                yield (
                    f"the winner of {winner['config']} has {key}={format_value(winner[key], 3)}, "
                    f"at the {side} edge of its range, {min(ends):g} to {max(ends):g}. A wider "
                    "range may find a better one"
                )


def edge(value: Any, domain: dict[str, Any]) -> str | None:
    """`lower`, `upper` or `None`. Two listed values have no middle, and nothing lies below zero."""
    listed = domain.get("values")
    if not all(type(one) in (int, float) for one in (value, *(listed or ()))):
        return None
    if listed:
        low, high = min(listed), max(listed)
        place = 0.5 if len(listed) < 3 or low < value < high else float(value > low)
    else:
        low, high = domain["low"], domain["high"]
        scale = math.log if domain.get("log") else float
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        place = 0.5 if domain.get("step") == high - low else place
    if place <= _MARGIN:
        return "lower" if low else None
    return "upper" if place >= 1 - _MARGIN else None
