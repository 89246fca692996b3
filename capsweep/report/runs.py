"""`runs.csv`: a row for each run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from capsweep.models.catalog import MODELS
from capsweep.records.record import RunRecord
from capsweep.report import remarks
from capsweep.report.frames import Row, typed
from capsweep.spelling import spell
from capsweep.study.figures import MAJORITY, is_figure
from capsweep.study.schema import look_up

FIRST_COLUMNS = ["config", "seed", "stage", "status"]
_FIGURES = ["params", "epochs", "seconds", "val_error", "val_loss", "test_error"]
_LAST = ["data", "mlflow_run_id", "cause", "notes"]

Settings = Mapping[str, Any]  # by dotted name


def runs_frame(records: Sequence[RunRecord], mlflow_ids: Mapping[str, str]) -> pd.DataFrame:
    """Unfinished runs have the status `running` here; the file leaves them out."""
    flats = {id(config): config for config in (record.config for record in records)}
    settings = {key: config.flat() for key, config in flats.items()}
    rows = [
        {"config": r.label, "seed": r.seed, "stage": r.stage, "status": r.status}
        | figures
        | {"params": r.params, "epochs": len(r.history), "seconds": round(r.seconds, 3)}
        | {"data": r.data, "mlflow_run_id": mlflow_ids.get(r.id), "cause": r.cause or None}
        | {"notes": remarks.joined(r.all_notes)}
        for r, figures in zip(records, _figures(records), strict=True)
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
    rows = [row | cells[id(flat)] for row, flat in zip(rows, settings, strict=True)]
    keys = dict.fromkeys(key for row in rows for key in row)
    baselines = [key for key in keys if is_figure(key) and key.endswith(MAJORITY)]
    found = (key for key in keys if is_figure(key) and key not in baselines)
    figures = dict.fromkeys([*_FIGURES, *sorted(found, key=lambda key: not key.endswith("_error"))])
    return typed(rows, [*FIRST_COLUMNS, *varied, *figures, *_LAST, *baselines])


def cell(value: Any) -> Any:
    return spell(value) if isinstance(value, list | dict) else value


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


def _figures(records: Sequence[RunRecord]) -> Iterator[dict[str, float]]:
    """A test set that changed may have been scored again for only the first of a row's seeds.

    The others' figures on it are then left out, so that two sets are never averaged together.
    """
    current: dict[tuple[str, str], str] = {}
    for record in records:
        figures = {} if record.status == "failed" else record.metrics()
        for name, digest in record.tested.items() if record.stage == "final" else ():
            if current.setdefault((record.variant, name), digest) != digest:
                others = tuple(f"{set_}_" for set_ in record.tested if set_.startswith(f"{name}_"))
                figures = {
                    key: value
                    for key, value in figures.items()
                    if not key.startswith(f"{name}_") or key.startswith(others)
                }
        yield figures
