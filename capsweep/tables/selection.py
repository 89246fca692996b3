"""Which rows and metrics a table shows."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

from capsweep.errors import InputError
from capsweep.fields import as_list
from capsweep.formatting import format_value
from capsweep.metrics import (
    LATENCY,
    THRESHOLD,
    as_accuracy,
    as_error,
    is_for_choosing,
    is_metric,
    parts,
)
from capsweep.sample import Sample
from capsweep.study.published import Published, published_rows
from capsweep.study.table_settings import TESTS, TableChoices, filtered_key, is_called, metric_hint
from capsweep.tables.averaging import described, metrics_of, sample_of
from capsweep.tables.frames import Row, keys_of, unique
from capsweep.tables.runs import cell

_ALSO_SHOWN = ("_auroc", "seconds", LATENCY)
_WITH_A_POSITIVE_CLASS = ("test_auc", "test_sensitivity", "test_specificity")


def quoted_rows(choices: TableChoices) -> list[Row]:
    """Published results, as rows that have a `source`. `<metric>_quoted` keeps their digits."""
    return list(map(_quoted, published_rows(choices.published)))


def _quoted(given: Published) -> Row:
    row: Row = {key: cell(value) for key, value in given.settings.items()}
    row |= {"config": given.config, "source": given.source, "n": given.n, "params": given.params}
    row |= {"short_params": given.short_params, "cite": given.cite}
    for metric, (mean, spread) in given.metrics.items():
        forms: dict[str, Decimal] = {as_accuracy(metric): 100 - mean, metric: mean}
        for name, value in forms.items():
            row[f"{name}_quoted"] = f"{value:f}" if spread is None else f"{value:f} ± {spread:f}"
        row[f"{metric}_mean"] = float(mean)
        row[f"{metric}_n"] = given.n
        row[f"{metric}_std"] = None if spread is None else float(spread)
    return row


def choose_metrics(
    rows: Sequence[Row], choices: TableChoices, every: bool, own: Collection[str]
) -> list[str]:
    """The metrics to show. Without a choice: `every` one that has a value, or the usual ones."""
    keys = keys_of(rows)
    filled = [metric for metric in metrics_of(keys) if _has_a_value(rows, metric)]
    errors = [metric for metric in filled if metric.endswith("_error") and metric not in own]
    chosen = []
    for name in choices.metrics:
        if name == TESTS:
            chosen += _test_errors(rows, errors)
        elif name not in ("n", "params"):
            chosen.append(name)
    if not choices.metrics:
        chosen += errors
        if THRESHOLD in filled:
            chosen += [metric for metric in _WITH_A_POSITIVE_CLASS if metric in filled]
        for metric in filled:
            if every or metric.endswith(_ALSO_SHOWN) or f"{metric}_quoted" in keys:
                chosen.append(metric)
        for metric in filled:  # the user's own metrics, and varieties such as test_balanced_error
            if metric.startswith("test_") and (metric in own or parts(metric)[0] != "test"):
                chosen.append(metric)
    if choices.accuracy is not None:
        restated = as_accuracy if choices.accuracy else as_error
        chosen = [name if name in own else restated(name) for name in chosen]
    return unique(chosen)


def _has_a_value(rows: Sequence[Row], metric: str) -> bool:
    return any(row.get(f"{metric}_mean") is not None for row in rows)


def _test_errors(rows: Sequence[Row], errors: list[str]) -> list[str]:
    """The errors on test sets; or all the errors, while none of our runs has been tested."""
    tests = [error for error in errors if not is_for_choosing(error) and error != "train_error"]
    for row in rows:
        if not row.get("source") and any(row.get(f"{error}_n") for error in tests):
            return tests
    return errors


def restate(row: Row, metrics: Sequence[str], confidence: float) -> None:
    """Give the row each metric's columns, accuracies among them, at this confidence."""
    for metric in metrics:
        stored = _stored_as(row, metric)
        n, mean, std = sample_of(row, stored)
        if metric != stored:
            mean = 100 - mean
        if not row.get("source"):
            row |= described(metric, Sample(n, mean, std), confidence)
        elif f"{metric}_quoted" in row:
            row |= {f"{metric}_mean": round(mean, 10), f"{metric}_n": row["n"]}
            row[f"{metric}_std"] = row[f"{as_error(metric)}_std"]


def value_of(row: Row, key: str) -> Any:
    """What a filter or a sort sees under this key: a name, a setting, a count, or a mean."""
    if key in row:
        return row[key]
    stored = _stored_as(row, key)
    mean = row.get(f"{stored}_mean")
    if mean is None or key == stored:
        return mean
    return 100 - mean


def _stored_as(row: Row, metric: str) -> str:
    """An accuracy comes from its error, unless it is a user's own metric."""
    return metric if f"{metric}_mean" in row and not row.get("source") else as_error(metric)


def check_names(names: Sequence[str], columns: Sequence[str], lenient: bool) -> None:
    """Raise for a name that is no column. If `lenient`, a metric may be yet to be scored."""
    metrics = metrics_of(columns)
    prefixes = tuple(f"{metric}_" for metric in metrics)
    plain = [column for column in columns if not column.startswith(prefixes)]
    known = {*plain, *metrics, *map(as_accuracy, metrics)}
    for name in names:
        if name not in known and not (lenient and is_metric(as_error(name))):
            raise InputError(f"these runs have no {name}. {metric_hint(name, known)}")


def passes(row: Row, where: dict[str, Any]) -> bool:
    """Whether the row meets every condition. A published row is judged on what it states."""
    for key, wanted in where.items():
        name = filtered_key(key)
        value = value_of(row, name)
        if value is None and row.get("source"):
            continue
        if key == name:
            fits = _matches(value, wanted, key == "config")
        elif key.endswith(".min"):
            fits = is_number(value) and value >= wanted
        else:
            fits = is_number(value) and value <= wanted
        if not fits:
            return False
    return True


def _matches(value: Any, wanted: Any, is_name: bool) -> bool:
    """`32,8,8,8` may be one list or four values, so both readings count."""
    options = [wanted, *as_list(wanted)]
    if is_name:
        return any(is_called(value, format_value(option)) for option in options)
    return any(value == option or format_value(value) == format_value(option) for option in options)


def natural(value: Any) -> list[tuple[int, Any]]:
    """A sort key that puts 32,8 before 128,8, and numbers before text."""
    if is_number(value):
        return [(0, value)]
    pieces = re.split(r"(\d{1,15}(?:\.\d{1,15})?)", format_value(value).casefold())
    key: list[tuple[int, Any]] = []
    for index, piece in enumerate(pieces):  # text and numbers alternate
        if index % 2:
            key.append((0, float(piece)))
        elif piece:
            key.append((1, piece))
    return key


def is_number(value: Any) -> bool:
    return type(value) in (int, float)
