"""`runs.csv`: a row for each run."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.errors import InputError
from capsweep.models.catalog import MODELS
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.report.spreadsheet import as_text
from capsweep.spelling import spell
from capsweep.study.reading import scalar
from capsweep.study.schema import look_up

_FIRST = ["config", "seed", "stage", "status"]
_FIGURES = ["params", "epochs", "seconds", "val_error", "val_loss", "test_error"]
PART_MEASURES = ("_parts_kept", "_pose_followed", "template_symmetry")
_FIGURE_ENDINGS = ("_error", "_loss", "_ece", "_auroc", "_elbo", *PART_MEASURES)
_LAST = ["data", "mlflow_run_id", "cause"]
_STAGES = ("search", "final", "superseded")
_STATUSES = ("done", "pruned", "failed")


def is_setting(column: str) -> bool:
    return column.startswith(("data.", "model.", "train."))


def runs_frame(records: Sequence[RunRecord], mlflow_ids: Mapping[str, str]) -> pd.DataFrame:
    """Unfinished runs have the status `running` here; the file leaves them out."""
    settings = [record.config.flat() for record in records]
    varied = _varied_settings(records, settings)
    rows = [
        {"config": r.label, "seed": r.seed, "stage": r.stage, "status": r.status}
        | {key: _cell(look_up(flat, key)) for key in varied}
        | ({} if r.status == "failed" else r.metrics())
        | {"params": r.params, "epochs": len(r.history), "seconds": round(r.seconds, 3)}
        | {"data": r.data, "mlflow_run_id": mlflow_ids.get(r.id), "cause": r.cause or None}
        for r, flat in zip(records, settings, strict=True)
    ]
    found = dict.fromkeys(key for row in rows for key in row if is_figure(key))
    figures = dict.fromkeys([*_FIGURES, *sorted(found, key=lambda key: not key.endswith("_error"))])
    return typed(pd.DataFrame(rows, columns=[*_FIRST, *varied, *figures, *_LAST], dtype=object))


def typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Figures become numbers, and whole numbers stay whole beside empty cells."""
    for column in frame:
        values = frame[column].dropna()
        if len(values) and all(type(value) is int for value in values):
            frame[column] = frame[column].astype("Int64" if len(values) < len(frame) else int)
        elif is_figure(column) or (len(values) and all(type(v) in (int, float) for v in values)):
            frame[column] = frame[column].astype(float)
    return frame.infer_objects()


def load_runs(path: Path) -> pd.DataFrame:
    """From a study's folder, a folder that holds a `runs.csv`, or such a file."""
    if (folder := StudyFolder(path)).exists():
        return runs_frame(folder.records(), folder.mlflow_ids())
    if path.is_dir() and not (path / "runs.csv").exists():
        inside = [str(p) for p in sorted(path.iterdir()) if (p / "study.yaml").exists()]
        hint = f"; did you mean {' or '.join(inside[:3])}?" if inside else ""
        raise InputError(f"{path} is not a study's folder, and has no runs.csv{hint}")
    return _read_csv(path / "runs.csv" if path.is_dir() else path)


def _read_csv(path: Path) -> pd.DataFrame:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            lines = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise InputError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None
        for start, (_, cells) in enumerate(lines):
            header = ["_".join(cell.lower().split()) for cell in cells]
            if set(_FIRST) <= set(header) and any(name.endswith("_error") for name in header):
                return _frame(path, header, lines[start + 1 :])
    raise InputError(
        f"{path} is not a runs.csv: it needs the columns {', '.join(_FIRST)} and an error, "
        "such as test_error"
    )


def _frame(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> pd.DataFrame:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns named {max(named, key=named.count)}")
    rows = []
    seen: dict[tuple[Any, ...], int] = {}
    for line, cells in lines:
        where = f"{path}:{line}"
        if len(cells) < len(named) or any(cells[len(header) :]):
            raise InputError(f"{where} has {len(cells)} cells under {len(header)} columns")
        row = {k: _parse(k, v, where) for k, v in zip(header, cells, strict=False) if k}
        run = tuple(row.get(key) for key in ("config", "seed", "stage", "data"))
        if seen.setdefault(run, line) != line:
            raise InputError(f"{where} repeats the run on line {seen[run]}; a seed counts once")
        rows.append(row)
    return typed(pd.DataFrame(rows, columns=named, dtype=object))


def _parse(column: str, cell: str, where: str) -> Any:
    cell = cell.strip()
    if allowed := {"stage": _STAGES, "status": _STATUSES}.get(column):
        if cell.lower() not in allowed:
            raise InputError(f"{where}: {column} is {cell!r}, not one of {', '.join(allowed)}")
        return cell.lower()
    if not cell and column in _FIRST:
        raise InputError(f"{where}: {column} is empty")
    if is_figure(column) or column == "seed":
        value = None if cell.lower() in ("nan", "na", "n/a", "#n/a") else scalar(cell)
        if value is not None and type(value) not in (int, float):
            raise InputError(f"{where}: {column} is {cell!r}, not a number such as 1234.5")
        return value
    return scalar(as_text(cell)) if is_setting(column) else as_text(cell) or None


def is_figure(column: str) -> bool:
    named = column in (*_FIGURES, "elbo", "kl", "reached_target")
    return named or (column.endswith(_FIGURE_ENDINGS) and not is_setting(column))


def _cell(value: Any) -> Any:
    return spell(value) if isinstance(value, list | dict) else value


def _varied_settings(records: Sequence[RunRecord], settings: list[dict[str, Any]]) -> list[str]:
    """Those that are searched, those that differ in other ways, and any recipe."""
    searched = dict.fromkeys(key for record in records for key in record.chosen)
    values: dict[str, set[str]] = {}
    for flat in settings:
        for key, value in flat.items():
            if isinstance(value, list):
                value = [
                    item for index, item in enumerate(value) if f"{key}.{index}" not in searched
                ]
            values.setdefault(key, set()).add(repr(value))
    per_model = _by_model(settings)
    varied = (key for key in values if len(values[key]) > 1 and key not in per_model)
    recipe = ["train.recipe"] if values.get("train.recipe", {"None"}) != {"None"} else []
    return list(dict.fromkeys([*recipe, *varied]) | searched)


def _by_model(settings: list[dict[str, Any]]) -> set[str]:
    """Settings that differ only because shipped models have defaults of their own."""
    differing, plain = set[str](), set[str]()
    for name in {flat["model.name"] for flat in settings} & MODELS.keys():
        own = {f"model.{k}": f.default for k, f in MODELS[name].settings.model_fields.items()}
        for flat in (flat for flat in settings if flat["model.name"] == name):
            differing |= {key for key in own if flat.get(key, own[key]) != own[key]}
        plain |= own.keys()
    return plain - differing
