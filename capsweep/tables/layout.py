"""Arranging a table's rows into lines and pivoted columns. No metric is averaged here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from capsweep.errors import InputError, suggestion
from capsweep.formatting import format_value
from capsweep.metrics import (
    Metric,
    as_accuracy,
    as_error,
    is_for_choosing,
    is_metric,
    is_setting,
    metric_of,
)
from capsweep.study.table_settings import (
    TESTS,
    TableChoices,
    filtered_key,
    metric_hint,
    without_axes,
)
from capsweep.tables import comparison, selection
from capsweep.tables.averaging import metrics_of
from capsweep.tables.bootstrap import add_intervals
from capsweep.tables.frames import Frame, Row, rows_of, unique

Pivot = tuple[Any, ...]  # the values of `table.columns`; () if there are none
_NAMES = ("study", "config")


@dataclass(frozen=True)
class Line:
    """One printed line: its labels, and the row under each pivot. Published ones have a source."""

    labels: Row
    rows: dict[Pivot, Row]
    source: str | None = None


@dataclass(frozen=True)
class Layout:
    """What a table shows, and where. Each format prints this."""

    choices: TableChoices
    labels: list[str]
    pivots: list[Pivot]
    metrics: list[str]
    compared: list[str]  # the metrics that are set against the baseline
    lines: list[Line]
    left_out: int  # by `where`
    unplaced: list[str]  # published rows that lack a setting of `columns`
    own: Mapping[str, int]  # the columns of a user's metrics, with their directions

    def metric(self, column: str) -> Metric:
        return _metric(column, self.own)

    @property
    def ours(self) -> list[Row]:
        """The rows that were measured, and not published."""
        rows: list[Row] = []
        for line in self.lines:
            if not line.source:
                rows.extend(line.rows.values())
        return rows


def lay_out(table: Frame, choices: TableChoices, every_metric: bool = False) -> Layout:
    """Filter, pivot, compare and sort the rows. Raises `InputError` if the choices do not fit."""
    columns = list(table.columns)
    _check(choices, columns)
    measured = rows_of(table)
    ours = [row for row in measured if selection.passes(row, choices.where)]
    if measured and not ours:
        raise InputError(_nothing_passes(measured, choices))
    quoted = []
    unplaced = []
    for row in selection.quoted_rows(choices):
        if not selection.passes(row, choices.where):
            continue
        if _lacks_a_column(row, ours, choices):
            unplaced.append(row["config"])
        else:
            quoted.append(row)

    rows = ours + quoted
    own = table.own
    metrics = selection.choose_metrics(rows, choices, every_metric, own)
    for row in rows:
        selection.restate(row, metrics, choices.confidence)
        add_intervals(row, metrics, choices.confidence)
    lines = _lines(rows, choices, columns)
    pivots = _pivots(rows, choices)
    labels = _labels(lines, choices, columns)
    compared = _compare(ours, metrics, choices, own)
    lines = _sorted(lines, pivots, choices.sort)
    left_out = len(measured) - len(ours)
    return Layout(
        choices, labels, pivots, metrics, compared, lines, left_out, unique(unplaced), own
    )


def _metric(column: str, own: Mapping[str, int]) -> Metric:
    return Metric(column, direction=own[column]) if column in own else metric_of(column)


def _check(choices: TableChoices, columns: list[str]) -> None:
    selection.check_names(choices.named(), columns, lenient=True)
    for key, names in (("rows", choices.rows), ("columns", choices.columns)):
        for name in names:
            if not is_setting(name) and name not in (*_NAMES, "data"):
                raise InputError(
                    f"{key} takes config, study or settings, not {name}; try metrics={name}"
                )
    for name in choices.metrics:
        if (
            f"{as_error(name)}_mean" not in columns
            and not is_metric(as_error(name))
            and name not in ("n", TESTS)
        ):
            raise InputError(f"metrics takes metrics such as test_error; try rows={name}")
    both = set(choices.rows) & set(choices.columns)
    if both:
        raise InputError(f"{min(both)} is under both rows and columns; keep one")


def _nothing_passes(rows: list[Row], choices: TableChoices) -> str:
    """The error for a filter that leaves no row. It names the condition at fault, if one is."""
    metrics = metrics_of(rows[0])
    for key, wanted in choices.where.items():
        if any(selection.passes(row, {key: wanted}) for row in rows):
            continue
        name = filtered_key(key)
        if is_metric(as_error(name)) and as_error(name) not in (*metrics, "params"):
            hint = metric_hint(name, [*metrics, *map(as_accuracy, metrics)])
            return f"where names {name}, which no run has. {hint}"
        values = [format_value(row[key]) for row in rows if key in row]
        text = format_value(wanted)
        return f"no row has {key}={text}. {suggestion(text, values)}".strip()
    return "no row meets all the conditions of where"


def _pivot(row: Row, choices: TableChoices) -> Pivot:
    return tuple(row.get(key) for key in choices.columns)


def _pivots(rows: list[Row], choices: TableChoices) -> list[Pivot]:
    """Numbers are sorted, and anything else keeps the order of the rows."""
    pivots = unique(_pivot(row, choices) for row in rows)
    for pivot in pivots:
        if not all(map(selection.is_number, pivot)):
            return pivots
    return sorted(pivots)


def _lacks_a_column(quoted: Row, ours: list[Row], choices: TableChoices) -> bool:
    pivot = _pivot(quoted, choices)
    return None in pivot and all(_pivot(row, choices) != pivot for row in ours)


def _keys(choices: TableChoices, columns: list[str]) -> list[str]:
    """What tells the lines apart. Where there are several studies, that always includes theirs."""
    keys = choices.rows or ["config"]
    if "study" in columns and "study" not in keys:
        keys = ["study", *keys]
    return [key for key in keys if key not in choices.columns]


def _lines(rows: list[Row], choices: TableChoices, columns: list[str]) -> list[Line]:
    """Gather the rows that differ only in their pivot. Without a pivot, each row is a line."""
    keys = _keys(choices, columns)
    lines: dict[Any, Line] = {}
    for number, row in enumerate(rows):
        source = row.get("source")
        labels = row | {"config": without_axes(row["config"], choices.columns)}
        if "study" in choices.columns and row["config"] == row.get("study"):
            labels["config"] = ""  # a study's only row, whose name is in the column's heading
        identity: Any = number
        if choices.columns:
            telling = ["config", *keys] if source else keys
            identity = (source, *map(labels.get, telling))
        line = lines.setdefault(identity, Line(labels, {}, source))
        pivot = _pivot(row, choices)
        if pivot in line.rows:
            raise InputError(_collision(line.rows[pivot], row, keys, choices))
        line.rows[pivot] = row
    return list(lines.values())


def _collision(one: Row, other: Row, keys: list[str], choices: TableChoices) -> str:
    """The error for two rows in one cell. It names a setting that tells them apart."""
    if one.get("source"):
        return f"table.published has {one['config']} twice under one column; rename one"
    candidates = [*filter(is_setting, one), *_NAMES, "data"]
    differing = [key for key in candidates if one.get(key) != other.get(key)]
    apart = differing[0] if differing else "config"
    if apart in keys or apart in choices.columns:
        return f"{one['config']} is given twice"
    return (
        f"{one['config']} and {other['config']} would share a cell, and rows are never averaged "
        f"together. Try rows={','.join([*keys, apart])}, or leave one out with where"
    )


def _labels(lines: list[Line], choices: TableChoices, columns: list[str]) -> list[str]:
    """The columns that label a line. By default: the names, and the settings that say something."""
    if choices.rows:
        return _keys(choices, columns)
    ours = [line for line in lines if not line.source]
    named = choices.named()

    def is_shown(key: str) -> bool:
        if key == "config":
            return not ours or any(line.labels["config"] for line in lines)
        if not is_setting(key):
            return key == "study"
        values = set()
        for line in ours:
            along_the_line = {row.get(key) for row in line.rows.values()}
            if len(along_the_line) > 1:
                return False
            values |= along_the_line
        if len(values) == 1 and key in named:  # such as a setting that `where` has fixed
            return False
        return bool(values - {None})

    return [key for key in columns if key not in choices.columns and is_shown(key)]


def _compare(
    ours: list[Row], metrics: list[str], choices: TableChoices, own: Mapping[str, int]
) -> list[str]:
    """Add the tests' results to the rows. Returns the metrics that are set against a baseline."""
    directions = {metric: _metric(metric, own).direction for metric in metrics}
    compared = []
    if choices.baseline:
        _check_baseline(choices.baseline, ours)
        compared = [metric for metric in metrics if directions[metric]]
    if not choices.metrics:
        on_test_sets = [m for m in compared if m != "seconds" and not is_for_choosing(m)]
        compared = on_test_sets or compared
    columns = defaultdict(list)
    for row in ours:
        columns[_pivot(row, choices)].append(row)
    for rows in columns.values():
        bases = comparison.baselines(rows, choices.baseline) if choices.baseline else []
        for row, base in zip(rows, bases, strict=False):
            row["baseline"] = base["config"] if base else None
            row["is_baseline"] = base is row
            row["on_other_data"] = base is not None and base.get("data") != row.get("data")
        for metric in metrics:
            is_marked = choices.bold != "none" and (choices.metrics or metric != "seconds")
            best_is = directions[metric] if is_marked else 0
            comparison.compare(rows, bases if metric in compared else [], metric, best_is, choices)
    return compared


def _check_baseline(name: str, ours: list[Row]) -> None:
    if not any(comparison.is_baseline(row, name) for row in ours):
        hint = suggestion(name, [row["config"] for row in ours[:50]])
        raise InputError(f"the baseline {name} is not a row of our runs. {hint}")


def _sorted(lines: list[Line], pivots: list[Pivot], keys: Sequence[str]) -> list[Line]:
    """Sort by each key, the first foremost. Lines without a value follow, then published ones."""
    for key in reversed(keys):
        name = key.removeprefix("-")
        known = []
        unknown = []
        for line in lines:
            value = _first_value(line, pivots, name)
            if value is None:
                unknown.append(line)
            else:
                known.append((selection.natural(value), line))
        known.sort(key=lambda pair: pair[0], reverse=key.startswith("-"))
        lines = [line for _, line in known] + unknown
    return sorted(lines, key=lambda line: line.source is not None)


def _first_value(line: Line, pivots: list[Pivot], name: str) -> Any:
    for pivot in pivots:
        if pivot in line.rows:
            value = selection.value_of(line.rows[pivot], name)
            if value is not None:
                return value
    return None
