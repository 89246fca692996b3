"""The seed-averaged table: a row for each variant, from its final runs, with its notes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from capsweep.data.catalog import UNOFFICIAL
from capsweep.errors import InputError
from capsweep.metrics import MAJORITY, MATCHED, is_averaged, is_setting, usual_errors
from capsweep.records.notes import joined_notes, split_notes
from capsweep.sample import Sample
from capsweep.study.schema import LOCATIONS
from capsweep.tables.frames import Row, rows_of, typed
from capsweep.tables.statistics import margin_of

_ROUNDING = 1e-6


def stored_notes(runs: list[Row]) -> list[str]:
    """Those of any of the runs, each once."""
    cells = dict.fromkeys(run.get("notes") for run in runs)
    return list(dict.fromkeys(note for cell in cells for note in split_notes(cell)))


def no_better_than_guessing(done: list[Row], metrics: list[str]) -> Iterator[str]:
    """Of the row's mean error on each set; and on the test set, of single seeds too."""
    poor: dict[str, float] = {}
    for metric in (name for name in metrics if name.endswith("_error")):
        pairs = [(run[metric], _baseline(run, metric)) for run in done if run[metric] is not None]
        # On a set of one class guessing is never wrong, which says nothing of a model.
        known = [(error, baseline) for error, baseline in pairs if baseline]
        gains = [baseline - error for error, baseline in known]
        if gains and sum(gains) <= _ROUNDING:
            poor[metric] = sum(baseline for _, baseline in known) / len(known)
        elif metric == "test_error" and (seeds := sum(gain <= _ROUNDING for gain in gains)):
            yield (
                f"in {seeds} of {len(gains)} seeds, test_error is no better than always guessing "
                f"the commonest class, which gives {known[0][1]:.2f}%"
            )
    if poor:
        errors = ", ".join(f"{metric} {error:.2f}%" for metric, error in poor.items())
        yield f"no better than always guessing the commonest class, which gives {errors}"


def _baseline(run: Row, metric: str) -> float | None:
    column = metric.removesuffix("_error") + MAJORITY
    return run.get(column, run.get(column.removeprefix(MATCHED)))


_FIRST = ("seconds", "test_loss", "test_ece", "test_auroc", "elbo", "kl")
_NOT_METRICS = {"config", "seed", "stage", "status", "params", "data", "mlflow_run_id"}
_NOT_METRICS |= {"cause", "notes", "reused"}


def make_table(
    runs: pd.DataFrame, variants: Mapping[str, int] | None = None, wanted: Iterable[str] = ()
) -> pd.DataFrame:
    """`variants` gives the number of seeds that each should have, where the study is at hand.

    `wanted` may name further columns to average. Runs that differ in their data or in a setting are
    never averaged together, but the same images may have moved. A variant without final runs keeps
    its row.
    """
    settings, metrics = [column for column in runs if is_setting(column)], _metrics(runs, wanted)
    finals: dict[str, dict[tuple[Any, ...], list[Row]]] = defaultdict(lambda: defaultdict(list))
    searches: dict[str, list[Row]] = defaultdict(list)
    unmoved = [key for key in settings if not key.startswith(LOCATIONS)]
    for run in rows_of(runs):
        if run["stage"] == "final":
            keys = unmoved if run.get("data") else settings
            finals[run["config"]][(run.get("data"), *(run[key] for key in keys))].append(run)
        elif run["stage"] == "search":
            searches[variant_of(run["config"])].append(run)
    rows = []
    for name in dict.fromkeys([*(variants or ()), *searches, *finals]):
        seeds, search = (variants or {}).get(name, 0), searches.get(name, [])
        if name not in finals:
            note = joined_notes([_why_empty(search)])
            rows.append(_row(name, [], [], metrics, seeds) | {"note": note})
            continue
        several = len({data for data, *_ in finals[name]}) > 1
        for (data, *_), group in finals[name].items():
            row = _row(name, group, settings, metrics, seeds)
            own = [*_notes(row, group, metrics, search), *[f"on data {data}"] * several]
            done = [run for run in group if run["status"] == "done"]
            doubts = [*no_better_than_guessing(done, metrics), *stored_notes(done)]
            rows.append(row | {"note": joined_notes(["; ".join(own), *doubts])})
    spreads = [f"{metric}_{kind}" for metric in metrics for kind in ("mean", "std")]
    intervals = [f"{metric}_{kind}" for metric in metrics for kind in ("n", "low", "high")]
    columns = ["config", *settings, "n", "params", *spreads, "failed", "note", "missing", "data"]
    measured = [*spreads, *(column for column in intervals if not column.endswith("_n"))]
    return typed(rows, [*columns, *intervals], floats=measured)


def variant_of(trial: str) -> str:
    """From a search run's `config`."""
    return trial.rpartition("/")[0] or trial


def metrics_of(columns: Iterable[str]) -> list[str]:
    """The metrics that a table has."""
    return [c.removesuffix("_mean") for c in columns if c.endswith("_mean") and not is_setting(c)]


def sample_of(row: Row, metric: str) -> Sample:
    mean, std = (row.get(f"{metric}_{kind}") for kind in ("mean", "std"))
    nan = float("nan")
    return Sample(
        row.get(f"{metric}_n") or 0, nan if mean is None else mean, nan if std is None else std
    )


def described(metric: str, sample: Sample, confidence: float = 0.95) -> Row:
    """A metric's columns."""
    margin = margin_of(sample, confidence)
    return {
        f"{metric}_mean": sample.mean if sample.n else None,
        f"{metric}_std": sample.std if sample.n > 1 else None,
        f"{metric}_n": sample.n,
        f"{metric}_low": sample.mean - margin if sample.n > 1 else None,
        f"{metric}_high": sample.mean + margin if sample.n > 1 else None,
    }


def _metrics(runs: pd.DataFrame, wanted: Iterable[str]) -> list[str]:
    measured = [column for column in runs if not is_setting(column) and column not in _NOT_METRICS]
    metrics = usual_errors(measured)
    metrics += [column for column in _FIRST if column in runs]
    metrics += [name for name in measured if is_averaged(name) and not name.endswith("_error")]
    return list(dict.fromkeys([*metrics, *(column for column in wanted if column in measured)]))


def _row(name: str, finals: list[Row], settings: list[str], metrics: list[str], seeds: int) -> Row:
    done = [run for run in finals if run["status"] == "done"]
    failed = sum(run["status"] == "failed" for run in finals)
    first = (done or finals or [{}])[0]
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


def _notes(row: Row, finals: list[Row], metrics: list[str], search: list[Row]) -> Iterator[str]:
    done, seeds = row["n"], row["n"] + row["failed"] + row["missing"]
    if row["failed"]:
        yield f"{row['failed']} of {seeds} seeds failed{_cause(finals)}"
    if row["missing"]:
        yield f"{row['missing']} of {seeds} seeds unfinished"
    for metric in metrics:
        if 0 < (scored := row[f"{metric}_n"]) < done:
            yield f"{metric} is over {scored} of {done} seeds"
    if short := sum(run["status"] == "done" and run.get("reached_target") == 0 for run in finals):
        yield f"{short} of {done} seeds never reached train.target_error"
    if str(row["data"]).startswith(UNOFFICIAL):
        yield "not on the set's official files"
    if lost := sum(run["status"] == "failed" for run in search):
        yield f"{lost} of {len(search)} search runs failed"


def _why_empty(search: list[Row]) -> str:
    if not search or any(run["status"] in ("done", "running") for run in search):
        return "no final run yet"
    failed = sum(run["status"] == "failed" for run in search)
    return f"the search found nothing: {failed} of {len(search)} runs failed{_cause(search)}"


def _cause(runs: list[Row]) -> str:
    causes = [run["cause"] for run in runs if run["status"] == "failed" and run.get("cause")]
    return f" ({causes[0]})" if causes else ""
