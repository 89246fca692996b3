"""Which rows and metrics a table shows, and in what order."""

import itertools
import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

from capsweep.errors import InputError
from capsweep.fields import as_list
from capsweep.formatting import format_value
from capsweep.metrics import LATENCY, as_accuracy, as_error, is_for_choosing, is_metric, parts
from capsweep.sample import Sample
from capsweep.study.published import Published, published_rows
from capsweep.study.table_settings import TESTS, TableChoices, filtered_key, is_called, metric_hint
from capsweep.tables.averaging import described, metrics_of, sample_of
from capsweep.tables.frames import Row
from capsweep.tables.runs import cell

_ALSO_SHOWN = ("_auroc", "seconds", LATENCY)


def quoted_rows(choices: TableChoices) -> list[Row]:
    """Published metrics, as rows that have a `source`. `<metric>_quoted` keeps their digits."""
    return list(map(_quoted, published_rows(choices.published)))


def _quoted(given: Published) -> Row:
    row: Row = {key: cell(value) for key, value in given.settings.items()}
    row |= {"config": given.config, "source": given.source, "n": given.n, "params": given.params}
    row |= {"short_params": given.short_params, "cite": given.cite}
    for metric, (mean, spread) in given.metrics.items():
        forms: dict[str, Decimal] = {as_accuracy(metric): 100 - mean, metric: mean}
        for name, value in forms.items():
            row[f"{name}_quoted"] = f"{value:f}" + ("" if spread is None else f" ± {spread:f}")
        row[f"{metric}_mean"], row[f"{metric}_n"] = float(mean), given.n
        row[f"{metric}_std"] = None if spread is None else float(spread)
    return row


def choose_metrics(
    rows: Sequence[Row], choices: TableChoices, every: bool, own: Collection[str]
) -> list[str]:
    """Without a choice: `every` metric that has a value, or the usual ones among them."""
    keys = dict.fromkeys(itertools.chain.from_iterable(rows))
    filled = [m for m in metrics_of(keys) if any(r.get(f"{m}_mean") is not None for r in rows)]
    errors = [metric for metric in filled if metric.endswith("_error") and metric not in own]
    usual = [m for m in filled if every or m.endswith(_ALSO_SHOWN) or f"{m}_quoted" in keys]
    usual += [m for m in filled if m.startswith("test_") and (m in own or parts(m)[0] != "test")]
    tests = [m for m in errors if not is_for_choosing(m) and m != "train_error"]
    untested = not any(row.get(f"{m}_n") and not row.get("source") for m in tests for row in rows)
    meanings = {TESTS: errors if untested else tests, "n": [], "params": []}
    chosen = [one for name in choices.metrics for one in meanings.get(name, [name])]
    chosen = chosen if choices.metrics else [*errors, *usual]
    if choices.accuracy is not None:
        restated = as_accuracy if choices.accuracy else as_error
        chosen = [name if name in own else restated(name) for name in chosen]
    return list(dict.fromkeys(chosen))


def restate(row: Row, metrics: Sequence[str], confidence: float) -> None:
    """Give the row each metric's columns, accuracies among them, at this confidence."""
    for metric in metrics:
        stored = _stored_as(row, metric)
        n, mean, std = sample_of(row, stored)
        mean = mean if metric == stored else 100 - mean
        if not row.get("source"):
            row |= described(metric, Sample(n, mean, std), confidence)
        elif f"{metric}_quoted" in row:
            row |= {f"{metric}_mean": round(mean, 10), f"{metric}_n": row["n"]}
            row[f"{metric}_std"] = row[f"{as_error(metric)}_std"]


def value_of(row: Row, key: str) -> Any:
    """A name, a setting, a count, or a metric's mean."""
    if key in row:
        return row[key]
    mean = row.get(f"{_stored_as(row, key)}_mean")
    return mean if mean is None or key == _stored_as(row, key) else 100 - mean


def _stored_as(row: Row, metric: str) -> str:
    """An accuracy comes from its error, unless it is a user's own metric."""
    return metric if f"{metric}_mean" in row and not row.get("source") else as_error(metric)


def check_names(names: Sequence[str], columns: Sequence[str], lenient: bool) -> None:
    """If `lenient`, a metric may be one that the runs have yet to be scored on."""
    metrics = metrics_of(columns)
    plain = [c for c in columns if not any(c.startswith(f"{metric}_") for metric in metrics)]
    known = {*plain, *metrics, *map(as_accuracy, metrics)}
    for name in names:
        if name not in known and not (lenient and is_metric(as_error(name))):
            raise InputError(f"these runs have no {name}. {metric_hint(name, known)}")


def passes(row: Row, where: dict[str, Any]) -> bool:
    """A published row is judged only on what it states."""
    for key, wanted in where.items():
        value = value_of(row, name := filtered_key(key))
        if value is None and row.get("source"):
            continue
        if key == name:
            fits = _matches(value, wanted, key == "config")
        else:
            fits = _is_number(value) and (value >= wanted if key[-3:] == "min" else value <= wanted)
        if not fits:
            return False
    return True


def _matches(value: Any, wanted: Any, is_name: bool) -> bool:
    """`32,8,8,8` may be one list or four values, so both readings count."""
    options = [wanted, *as_list(wanted)]
    if is_name:
        return any(is_called(value, format_value(option)) for option in options)
    return any(value == option or format_value(value) == format_value(option) for option in options)


def in_order(groups: list[list[Row]], keys: Sequence[str]) -> list[list[Row]]:
    """Each group goes by the first of its rows that has the key. Those with none come last."""
    for key in reversed(keys):
        name = key.removeprefix("-")
        values = (
            next((v for row in group if (v := value_of(row, name)) is not None), None)
            for group in groups
        )
        pairs = list(zip(values, groups, strict=True))
        known = [pair for pair in pairs if pair[0] is not None]
        known.sort(key=lambda pair: natural(pair[0]), reverse=key != name)
        groups = [group for _, group in known] + [group for v, group in pairs if v is None]
    return groups


def natural(value: Any) -> list[tuple[int, Any]]:
    """A key that puts 32,8 before 128,8, and numbers before text."""
    if _is_number(value):
        return [(0, value)]
    pieces = re.split(r"(\d{1,15}(?:\.\d{1,15})?)", format_value(value).casefold())
    return [(0, float(p)) if i % 2 else (1, p) for i, p in enumerate(pieces) if p]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
