"""The seed-averaged table: a row for each variant, from its final runs, with its notes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from capsweep.errors import InputError
from capsweep.metrics import is_averaged, is_setting, usual_errors
from capsweep.records.notes import joined_notes
from capsweep.sample import Sample
from capsweep.study.folds import FOLD, FOLDS
from capsweep.study.keys import LOCATIONS
from capsweep.tables import effort, row_notes
from capsweep.tables.frames import Frame, Row, typed, unique
from capsweep.tables.row_notes import POSITIVE_NOTE, with_status
from capsweep.tables.statistics import margin_of

_AFTER_THE_ERRORS = ("seconds", "test_loss", "test_ece", "test_auroc", "elbo", "kl")
_NOT_METRICS = {"config", "seed", "stage", "status", "params", "data", "mlflow_run_id"}
_NOT_METRICS |= {"cause", "notes", "reused"}


def make_table(
    runs: Frame,
    variants: Mapping[str, Mapping[str, Any]] = {},
    wanted: Iterable[str] = (),
) -> Frame:
    """Average the final runs over seeds. A variant without final runs keeps its row.

    `variants` has each one's keys, such as its seeds, where the study is at hand.
    `wanted` may name further columns to average.
    """
    settings = [column for column in runs.columns if is_setting(column)]
    metrics = _metrics(runs, wanted)
    finals = defaultdict(list)
    searches = defaultdict(list)
    for run in runs.rows:
        if run["stage"] == "final":
            finals[run["config"]].append(run)
        elif run["stage"] == "search":
            searches[variant_of(run["config"])].append(run)

    rows = []
    for name in unique([*variants, *searches, *finals]):
        keys = variants.get(name, {})
        seeds = len(keys.get("seeds", ()))
        spent = effort.effort(searches[name], keys)
        if spent.get(effort.BUDGET) and not keys.get(FOLD):  # each test fold has the whole budget
            spent[effort.BUDGET] *= keys.get(FOLDS) or 1
        if not finals[name]:
            row = _row(name, [], [], metrics, seeds) | spent
            row["note"] = joined_notes([row_notes.why_empty(searches[name])])
            rows.append(row)
        is_on_several_sets = len({run.get("data") for run in finals[name]}) > 1
        for group in _alike(finals[name], settings):
            row = _row(name, group, settings, metrics, seeds) | spent
            on_seeds = list(row_notes.on_the_seeds(row, group, metrics, searches[name]))
            if is_on_several_sets:
                on_seeds.append(f"on data {row['data']}")
            done = with_status(group, "done")
            doubts = [*row_notes.on_guessing(done, metrics), *row_notes.stored_doubts(done)]
            row[POSITIVE_NOTE] = row_notes.on_the_positive_class(done)
            row["note"] = joined_notes(["; ".join(on_seeds), *doubts])
            rows.append(row)

    spreads = _columns(metrics, "mean", "std")
    intervals = _columns(metrics, "n", "low", "high")
    columns = ["config", *settings, "n", "params", *spreads, "failed", "note", "missing", "data"]
    columns += intervals
    if any(searches.values()):
        columns += effort.COLUMNS
    if any(row.get(POSITIVE_NOTE) for row in rows):
        columns.append(POSITIVE_NOTE)
    floats = [*spreads, *_columns(metrics, "low", "high"), effort.SPENT, effort.BUDGET]
    return typed(rows, columns, floats)


def _alike(runs: list[Row], settings: list[str]) -> list[list[Row]]:
    """The groups of runs that may be averaged: those with the same data and settings.

    Where the data has a fingerprint, its path does not count, since the images may have moved.
    """
    without_paths = [key for key in settings if not key.startswith(LOCATIONS)]
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for run in runs:
        keys = without_paths if run.get("data") else settings
        values = [run[key] for key in keys]
        groups[run.get("data"), *values].append(run)
    return list(groups.values())


def _columns(metrics: list[str], *kinds: str) -> list[str]:
    columns = []
    for metric in metrics:
        for kind in kinds:
            columns.append(f"{metric}_{kind}")
    return columns


def variant_of(trial: str) -> str:
    """The variant that a search run belongs to, from its `config`."""
    return trial.rpartition("/")[0] or trial


def metrics_of(columns: Iterable[str]) -> list[str]:
    """The metrics that a table has."""
    return [c.removesuffix("_mean") for c in columns if c.endswith("_mean") and not is_setting(c)]


def sample_of(row: Row, metric: str) -> Sample:
    """A metric's mean and deviation, as a row of the table has them."""
    n = row.get(f"{metric}_n") or 0
    mean = row.get(f"{metric}_mean")
    std = row.get(f"{metric}_std")
    return Sample(n, math.nan if mean is None else mean, math.nan if std is None else std)


def described(metric: str, sample: Sample, confidence: float = 0.95) -> Row:
    """A metric's columns in a row of the table."""
    margin = margin_of(sample, confidence)
    return {
        f"{metric}_mean": sample.mean if sample.n else None,
        f"{metric}_std": sample.std if sample.n > 1 else None,
        f"{metric}_n": sample.n,
        f"{metric}_low": sample.mean - margin if sample.n > 1 else None,
        f"{metric}_high": sample.mean + margin if sample.n > 1 else None,
    }


def _metrics(runs: Frame, wanted: Iterable[str]) -> list[str]:
    measured = [name for name in runs.columns if not is_setting(name) and name not in _NOT_METRICS]
    metrics = usual_errors(measured)
    metrics += [column for column in _AFTER_THE_ERRORS if column in runs.columns]
    metrics += [name for name in measured if is_averaged(name) and not name.endswith("_error")]
    metrics += [column for column in wanted if column in measured]
    return unique(metrics)


def _row(name: str, finals: list[Row], settings: list[str], metrics: list[str], seeds: int) -> Row:
    done = with_status(finals, "done")
    failed = len(with_status(finals, "failed"))
    first = (done or finals)[0] if finals else {}
    row = {key: first.get(key) for key in (*settings, "params", "data")}
    row |= {"config": name, "n": len(done), "failed": failed}
    row["missing"] = max(seeds, len(finals)) - len(done) - failed
    for metric in metrics:
        try:
            values = [float(run[metric]) for run in done if run[metric] is not None]
        except ValueError:
            raise InputError(f"{metric} cannot be averaged: {name} has text there") from None
        row |= described(metric, Sample.of(values))
    return row
