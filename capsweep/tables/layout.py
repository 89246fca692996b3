"""Arranging a table's rows into lines and pivoted columns. No metric is averaged here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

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
from capsweep.tables.frames import OWN, Row, rows_of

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
        return [row for line in self.lines if not line.source for row in line.rows.values()]


def lay_out(table: pd.DataFrame, choices: TableChoices, every_metric: bool = False) -> Layout:
    """Raises `InputError` if the choices do not fit these runs."""
    _check(choices, list(table.columns))
    everything = [*rows_of(table), *selection.quoted_rows(choices)]
    rows = [row for row in everything if selection.passes(row, choices.where)]
    ours = [row for row in rows if not row.get("source")]
    if len(table) and not ours:
        raise InputError(_nothing_passes(everything[: len(table)], choices))
    unplaced = [row for row in rows[len(ours) :] if _lacks_a_column(row, ours, choices)]
    rows = [*ours, *(row for row in rows[len(ours) :] if row not in unplaced)]
    own = table.attrs.get(OWN, {})
    metrics = selection.choose_metrics(rows, choices, every_metric, own)
    for row in rows:
        selection.restate(row, metrics, choices.confidence)
    lines = _lines(ours, rows[len(ours) :], choices, list(table.columns))
    pivots = list(dict.fromkeys(_pivot(row, choices) for row in rows))
    if all(type(value) in (int, float) for pivot in pivots for value in pivot):
        pivots.sort()
    labels = _labels(lines, choices, list(table.columns))
    compared = _compare(ours, metrics, choices, own)
    lines = _sorted(lines, pivots, choices.sort)
    names = list(dict.fromkeys(row["config"] for row in unplaced))
    left_out = len(table) - len(ours)
    return Layout(choices, labels, pivots, metrics, compared, lines, left_out, names, own)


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
    if both := set(choices.rows) & set(choices.columns):
        raise InputError(f"{min(both)} is under both rows and columns; keep one")


def _nothing_passes(rows: list[Row], choices: TableChoices) -> str:
    for key, wanted in choices.where.items():
        if not any(selection.passes(row, {key: wanted}) for row in rows):
            name, metrics = filtered_key(key), metrics_of(rows[0])
            if is_metric(as_error(name)) and as_error(name) not in (*metrics, "params"):
                hint = metric_hint(name, [*metrics, *map(as_accuracy, metrics)])
                return f"where names {name}, which no run has. {hint}"
            values = (format_value(row[key]) for row in rows if key in row)
            text = format_value(wanted)
            return f"no row has {key}={text}. {suggestion(text, values)}".strip()
    return "no row meets all the conditions of where"


def _pivot(row: Row, choices: TableChoices) -> Pivot:
    return tuple(row.get(key) for key in choices.columns)


def _lacks_a_column(quoted: Row, ours: list[Row], choices: TableChoices) -> bool:
    pivot = _pivot(quoted, choices)
    return None in pivot and all(_pivot(row, choices) != pivot for row in ours)


def _keys(choices: TableChoices, columns: list[str]) -> list[str]:
    """What tells the lines apart. Where there are several studies, that always includes theirs."""
    study = ["study"] * ("study" in columns and "study" not in choices.rows)
    return [key for key in (*study, *(choices.rows or ["config"])) if key not in choices.columns]


def _lines(
    ours: list[Row], quoted: list[Row], choices: TableChoices, columns: list[str]
) -> list[Line]:
    keys = _keys(choices, columns)
    lines: dict[Any, Line] = {}
    for number, row in enumerate([*ours, *quoted]):
        source, pivot = row.get("source"), _pivot(row, choices)
        lone = "study" in choices.columns and row["config"] == row.get("study")
        labels = row | {"config": "" if lone else without_axes(row["config"], choices.columns)}
        name = (source, *(labels.get(key) for key in (["config", *keys] if source else keys)))
        line = lines.setdefault(name if choices.columns else number, Line(labels, {}, source))
        if pivot in line.rows:
            raise InputError(_collision(line.rows[pivot], row, keys, choices))
        line.rows[pivot] = row
    return list(lines.values())


def _collision(one: Row, other: Row, keys: list[str], choices: TableChoices) -> str:
    if one.get("source"):
        return f"table.published has {one['config']} twice under one column; rename one"
    candidates = [*filter(is_setting, one), *_NAMES, "data"]
    apart = next((key for key in candidates if one.get(key) != other.get(key)), "config")
    return (
        f"{one['config']} and {other['config']} would share a cell, and rows are never averaged "
        f"together. Try rows={','.join([*keys, apart])}, or leave one out with where"
        if apart not in (*keys, *choices.columns)
        else f"{one['config']} is given twice"
    )


def _labels(lines: list[Line], choices: TableChoices, columns: list[str]) -> list[str]:
    """Unless they are chosen: the names, and the settings that hold along each whole line."""
    if choices.rows:
        return _keys(choices, columns)
    ours = [line for line in lines if not line.source]
    named = choices.named()

    def is_shown(key: str) -> bool:
        values = [{row.get(key) for row in line.rows.values()} for line in ours]
        every = set().union(*values)
        if key in _NAMES:
            return key == "study" or any(line.labels["config"] for line in lines) or not ours
        alike = len(every) == 1 and key in named
        return all(len(own) == 1 for own in values) and bool(every - {None}) and not alike

    keys = (key for key in columns if key in _NAMES or is_setting(key))
    return [key for key in keys if key not in choices.columns and is_shown(key)]


def _compare(
    ours: list[Row], metrics: list[str], choices: TableChoices, own: Mapping[str, int]
) -> list[str]:
    directions = {metric: _metric(metric, own).direction for metric in metrics}
    compared = [metric for metric in metrics if directions[metric]] if choices.baseline else []
    if not choices.metrics:
        compared = [m for m in compared if m != "seconds" and not is_for_choosing(m)] or compared
    if choices.baseline and not any(comparison.is_baseline(row, choices.baseline) for row in ours):
        hint = suggestion(choices.baseline, (row["config"] for row in ours[:50]))
        raise InputError(f"the baseline {choices.baseline} is not a row of our runs. {hint}")
    columns: dict[Pivot, list[Row]] = {}
    for row in ours:
        columns.setdefault(_pivot(row, choices), []).append(row)
    for rows in columns.values():
        bases = comparison.baselines(rows, choices.baseline) if choices.baseline else []
        for row, base in zip(rows, bases, strict=False):
            row["baseline"] = base and base["config"]
            row["is_baseline"] = base is row
            row["on_other_data"] = base is not None and base.get("data") != row.get("data")
        for metric in metrics:
            is_marked = choices.bold != "none" and (choices.metrics or metric != "seconds")
            best_is = directions[metric] if is_marked else 0
            comparison.compare(rows, bases if metric in compared else [], metric, best_is, choices)
    return compared


def _sorted(lines: list[Line], pivots: list[Pivot], keys: Sequence[str]) -> list[Line]:
    if not keys:
        return lines
    groups = [[line.rows[pivot] for pivot in pivots if pivot in line.rows] for line in lines]
    line_of = {id(group): line for group, line in zip(groups, lines, strict=True)}
    ordered = [line_of[id(group)] for group in selection.in_order(groups, keys)]
    return sorted(ordered, key=lambda line: line.source is not None)
