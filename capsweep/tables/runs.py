"""`runs.csv`: a row for each run. A large study's are cached, since records are slow to read."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from capsweep.files import write_atomically
from capsweep.formatting import format_value
from capsweep.metrics import MAIN, MAJORITY, TIE_BREAK, is_metric
from capsweep.models import catalog
from capsweep.provenance import source_digest
from capsweep.records.fact_files import LOG
from capsweep.records.folder import StudyFolder
from capsweep.records.notes import joined_notes
from capsweep.records.record import RunRecord
from capsweep.study.configs import GENERAL
from capsweep.study.dotted import look_up
from capsweep.study.folds import FOLDS
from capsweep.tables.frames import Frame, Row, keys_of, typed, unique

FIRST_COLUMNS = ["config", "seed", "stage", "status"]
_METRICS = ["params", "epochs", "seconds", MAIN, TIE_BREAK, "test_error"]
_LAST = ["reused", "data", "mlflow_run_id", "cause", "notes"]
_CACHE = "runs.cache"
_FEWEST_RUNS = 500  # that are worth caching

Settings = Mapping[str, Any]  # by dotted name


def runs_frame(records: Sequence[RunRecord], mlflow_ids: Mapping[str, str]) -> Frame:
    """A row for each record. Unfinished runs are `running` here; the file leaves them out."""
    # Records share their config objects, so each is flattened once.
    configs = {id(record.config): record.config for record in records}
    in_effect = {key: config.in_effect() for key, config in configs.items()}
    idle = {key: set(config.idle()) for key, config in configs.items()}
    rows = []
    settings = []
    searched: list[str] = []
    for record in records:
        metrics = {} if record.status == "failed" else record.metrics()
        row: Row = {
            "config": record.label,
            "seed": record.seed,
            "stage": record.stage,
            "status": record.status,
            **metrics,
            "params": record.params,
            "epochs": len(record.history),
            "seconds": round(record.seconds, 3),
            "data": record.data,
            "mlflow_run_id": mlflow_ids.get(record.id),
            "cause": record.cause or None,
            "notes": joined_notes(record.notes),
            "reused": record.copy_of,
        }
        for key in record.chosen:
            if key in idle[id(record.config)]:  # the search chose it, but it has no effect
                row[key] = None
        rows.append(row)
        settings.append(in_effect[id(record.config)])
        searched.extend(record.chosen)
    return frame_of(rows, settings, searched)


def frame_of(rows: list[Row], settings: Sequence[Settings], searched: Iterable[str]) -> Frame:
    """The rows as a frame, with a column for each of their settings that varies."""
    distinct = {id(flat): flat for flat in settings}
    varied = varied_settings(list(distinct.values()), searched)
    cells = {}
    for identity, flat in distinct.items():
        cells[identity] = {key: cell(look_up(flat, key)) for key in varied}
    rows = [cells[id(flat)] | row for row, flat in zip(rows, settings, strict=True)]

    keys = keys_of(rows)
    baselines = [key for key in keys if is_metric(key) and key.endswith(MAJORITY)]
    placed = {*FIRST_COLUMNS, *varied, *_METRICS, *_LAST, *baselines}
    metrics = [key for key in keys if key not in placed]  # a user's metric may have any name
    metrics.sort(key=lambda key: not key.endswith("_error"))
    return typed(rows, [*FIRST_COLUMNS, *varied, *_METRICS, *metrics, *_LAST, *baselines])


def cell(value: Any) -> Any:
    """A setting's value as a table holds it: a list or a mapping becomes text."""
    return format_value(value) if isinstance(value, list | dict) else value


def varied_settings(settings: Sequence[Settings], searched: Iterable[str] = ()) -> list[str]:
    """The settings that get a column: a chosen recipe, folds, and those varied or searched."""
    searched = unique(searched)
    first: dict[str, Any] = {}
    differing = set()
    for flat in settings:
        for key, value in flat.items():
            if key not in first:
                first[key] = value
            if key in differing or value == first[key]:
                continue
            if _unsearched(key, value, searched) != _unsearched(key, first[key], searched):
                differing.add(key)
    differing -= _model_defaults(settings, differing)
    columns = [key for key in first if key in differing]
    for key in (FOLDS, "train.recipe"):
        if any(flat.get(key) not in (None, GENERAL) for flat in settings):
            columns.insert(0, key)
    return unique(columns + searched)


def _unsearched(key: str, value: Any, searched: Collection[str]) -> Any:
    """A value without those items of a list that are searched, and so have their own columns."""
    if not isinstance(value, list):
        return value
    return [item for index, item in enumerate(value) if f"{key}.{index}" not in searched]


def _model_defaults(settings: Sequence[Settings], keys: set[str]) -> set[str]:
    """Those of the keys that differ only because shipped models have defaults of their own."""
    with_a_default: set[str] = set()
    changed = set()
    names = {str(flat.get("model.name")) for flat in settings}
    for name in names:
        model = catalog.shipped(name)
        if model is None:
            continue
        defaults = {}
        for key, field in model.settings.model_fields.items():
            if f"model.{key}" in keys:
                defaults[f"model.{key}"] = field.default
        with_a_default.update(defaults)
        for flat in settings:
            if flat.get("model.name") != name:
                continue
            for key, default in defaults.items():
                if flat.get(key, default) != default:
                    changed.add(key)
    return with_a_default - changed


def runs_of(folder: StudyFolder, records: list[RunRecord] | None = None) -> Frame:
    """A study's runs, from a cache while no fact and no code has changed.

    Only the holder of the folder's lock may give `records`, which must be those on disk.
    """
    ids = folder.mlflow_ids()
    files = _listed(folder.state / "runs")
    if len(files) < _FEWEST_RUNS:
        return _frame(folder, records, ids)
    files += _listed(folder.state / "scores")  # a folder's time changes with its files
    files += [file for file in _listed(folder.state) if file.name in ("manifest.json", LOG)]
    states = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    origin = to_json([source_digest(), states, ids])
    runs = _read_cache(folder, origin)
    if runs is None:
        runs = _frame(folder, records, ids)
        body = to_json([runs.columns, runs.rows])
        with suppress(OSError):  # the folder may be read-only
            write_atomically(folder.state / _CACHE, _stamp(origin, body) + b"\n" + body)
    return runs


def _read_cache(folder: StudyFolder, origin: bytes) -> Frame | None:
    """`None` if the cache is missing, damaged, or made from another `origin`."""
    try:
        stamp, _, body = (folder.state / _CACHE).read_bytes().partition(b"\n")
        if stamp != _stamp(origin, body):
            return None
        columns, rows = from_json(body)
        return typed(rows, columns)
    except (OSError, ValueError):
        return None


def _stamp(origin: bytes, body: bytes) -> bytes:
    """The cache's checksum. It covers the body too, since one with a changed digit still parses."""
    return hashlib.sha256(origin + body).hexdigest().encode()


def _frame(folder: StudyFolder, records: list[RunRecord] | None, ids: dict[str, str]) -> Frame:
    if records is None:
        records = folder.records(curves=False)
    return runs_frame(records, ids)


def _listed(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return [file for file in os.scandir(folder) if not file.name.startswith(".")]
    except OSError:
        return []
