"""`runs.csv`: a row for each run. A large study's are cached, since records are slow to read."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
from pydantic_core import from_json, to_json

from capsweep.files import write_atomically
from capsweep.formatting import format_value
from capsweep.metrics import MAIN, MAJORITY, TIE_BREAK, is_metric, without_set
from capsweep.models.catalog import MODELS
from capsweep.provenance import source_digest
from capsweep.records.folder import StudyFolder
from capsweep.records.notes import joined_notes
from capsweep.records.record import RunRecord
from capsweep.study.schema import look_up
from capsweep.tables.frames import Row, rows_of, typed

FIRST_COLUMNS = ["config", "seed", "stage", "status"]
_METRICS = ["params", "epochs", "seconds", MAIN, TIE_BREAK, "test_error"]
_LAST = ["reused", "data", "mlflow_run_id", "cause", "notes"]

Settings = Mapping[str, Any]  # by dotted name


def runs_frame(records: Sequence[RunRecord], mlflow_ids: Mapping[str, str]) -> pd.DataFrame:
    """Unfinished runs have the status `running` here; the file leaves them out."""
    flats = {id(config): config for config in (record.config for record in records)}
    settings = {key: config.in_effect() for key, config in flats.items()}
    idle = {key: dict.fromkeys(config.idle()) for key, config in flats.items()}
    rows = [
        {"config": r.label, "seed": r.seed, "stage": r.stage, "status": r.status}
        | {key: None for key in r.chosen if key in idle[id(r.config)]}
        | metrics
        | {"params": r.params, "epochs": len(r.history), "seconds": round(r.seconds, 3)}
        | {"data": r.data, "mlflow_run_id": mlflow_ids.get(r.id), "cause": r.cause or None}
        | {"notes": joined_notes(r.all_notes), "reused": r.copy_of}
        for r, metrics in zip(records, _metric_values(records), strict=True)
    ]
    searched = (key for record in records for key in record.chosen)
    return frame_of(rows, [settings[id(record.config)] for record in records], searched)


def frame_of(
    rows: list[Row], settings: Sequence[Settings], searched: Iterable[str]
) -> pd.DataFrame:
    """The runs, with those of their settings that vary."""
    distinct = {id(flat): flat for flat in settings}
    varied = varied_settings(list(distinct.values()), searched)
    cells = {key: {k: cell(look_up(flat, k)) for k in varied} for key, flat in distinct.items()}
    rows = [cells[id(flat)] | row for row, flat in zip(rows, settings, strict=True)]
    keys = dict.fromkeys(key for row in rows for key in row)
    baselines = [key for key in keys if is_metric(key) and key.endswith(MAJORITY)]
    others = {*FIRST_COLUMNS, *varied, *_LAST, *baselines}
    found = (key for key in keys if key not in others)  # a user's metric may have any name
    metrics = dict.fromkeys([*_METRICS, *sorted(found, key=lambda key: not key.endswith("_error"))])
    return typed(rows, [*FIRST_COLUMNS, *varied, *metrics, *_LAST, *baselines])


def cell(value: Any) -> Any:
    return format_value(value) if isinstance(value, list | dict) else value


def varied_settings(settings: Sequence[Settings], searched: Iterable[str] = ()) -> list[str]:
    """Those that are searched, those that differ in other ways, and any recipe."""
    searched = dict.fromkeys(searched)
    first: dict[str, Any] = {}
    differing = set()
    for flat in settings:
        for key, value in flat.items():
            if key in differing or first.setdefault(key, value) == value:
                continue
            if _unsearched(key, value, searched) != _unsearched(key, first[key], searched):
                differing.add(key)
    differing -= _by_model(settings, differing)
    recipe = ["train.recipe"] if any(flat.get("train.recipe") for flat in settings) else []
    return list(dict.fromkeys([*recipe, *(key for key in first if key in differing)]) | searched)


def _unsearched(key: str, value: Any, searched: Mapping[str, None]) -> Any:
    if not isinstance(value, list):
        return value
    return [item for index, item in enumerate(value) if f"{key}.{index}" not in searched]


def _by_model(settings: Sequence[Settings], keys: set[str]) -> set[str]:
    """Those that differ only because shipped models have defaults of their own."""
    changed, plain = set[str](), set[str]()
    for name in {str(flat.get("model.name")) for flat in settings} & MODELS.keys():
        fields = MODELS[name].settings.model_fields.items()
        own = {f"model.{k}": field.default for k, field in fields if f"model.{k}" in keys}
        for flat in (flat for flat in settings if flat.get("model.name") == name):
            changed |= {key for key in own if flat.get(key, own[key]) != own[key]}
        plain |= own.keys()
    return plain - changed


def _metric_values(records: Sequence[RunRecord]) -> Iterator[dict[str, float]]:
    """A test set that changed may have been scored again for only the first of a row's seeds.

    The others' metrics on it are then left out, so that two sets are never averaged together.
    The same holds for a user's metric whose code changed.
    """
    current: dict[tuple[str, str], str] = {}
    for record in records:
        metrics = {} if record.status == "failed" else record.metrics()
        for name, digest in record.tested.items() if record.stage == "final" else ():
            if current.setdefault((record.variant, name), digest) != digest:
                metrics = without_set(metrics, name, record.tested)
        for name, digest in record.measured.items() if record.stage == "final" else ():
            if current.setdefault((record.variant, f":{name}"), digest) != digest:
                metrics = {key: v for key, v in metrics.items() if not key.endswith(f"_{name}")}
        yield metrics


_FEWEST_RUNS = 500
_NAME = "runs.cache"


def runs_of(folder: StudyFolder, records: list[RunRecord] | None = None) -> pd.DataFrame:
    """The cache holds only while no record and no code has changed. It may be deleted freely.

    Only the holder of the folder's lock may give `records`, which must be those on disk.
    """
    ids = folder.mlflow_ids()
    files = [file for file in _listing(folder) if file.name.endswith(".json")]
    if len(files) < _FEWEST_RUNS:
        return _frame(folder, records, ids)
    states = sorted((file.name, (s := file.stat()).st_size, s.st_mtime_ns) for file in files)
    origin = to_json([source_digest(), states, ids])
    with suppress(OSError, ValueError):
        stamp, _, body = (folder.state / _NAME).read_bytes().partition(b"\n")
        if stamp == _stamp(origin, body):
            columns, rows = from_json(body)
            return typed(rows, columns)
    runs = _frame(folder, records, ids)
    body = to_json([list(runs), rows_of(runs)])
    with suppress(OSError):  # the folder may be read-only
        write_atomically(folder.state / _NAME, _stamp(origin, body) + b"\n" + body)
    return runs


def _stamp(origin: bytes, body: bytes) -> bytes:
    """It covers the body too, since one with a changed digit would still parse."""
    return hashlib.sha256(origin + body).hexdigest().encode()


def _frame(
    folder: StudyFolder, records: list[RunRecord] | None, ids: dict[str, str]
) -> pd.DataFrame:
    return runs_frame(folder.records(curves=False) if records is None else records, ids)


def _listing(folder: StudyFolder) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder.state / "runs"))
    except OSError:
        return []
