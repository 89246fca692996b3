"""The files in a study's folder, all made from its records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.api import Results
from capsweep.files import write_atomically
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.report.formats import FORMATS
from capsweep.report.runs import is_setting, load_runs, runs_frame, typed
from capsweep.report.table import make_table
from capsweep.study.study import study_tree
from capsweep.study.writing import to_yaml

_TABLE_FILES = {"table.csv": "csv", "table.md": "md", "table.tex": "latex"}


def write_outputs(folder: StudyFolder) -> Results:
    manifest, records = folder.manifest(), folder.records()
    runs = runs_frame(records, folder.mlflow_ids())
    table = make_table(runs, _seed_counts(manifest))
    runs = runs[runs.status != "running"].reset_index(drop=True)
    write_atomically(folder.path / "runs.csv", FORMATS["csv"](runs))
    for name, kind in _TABLE_FILES.items():
        write_atomically(folder.path / name, FORMATS[kind](table))
    if winners := _winners(manifest, records):
        name = f"{manifest.name}-best"
        if list(winners) == [manifest.name]:
            winners = {name: winners[manifest.name]}
        best = study_tree(name, winners, manifest.model_folders)
        write_atomically(folder.path / "best.yaml", to_yaml(best))
    troubled = table[(table.failed > 0) | (table.n == 0)]
    problems = [f"{row.config}: {row.note}" for row in troubled.itertuples()]
    return Results(runs, table, folder.path, problems)


def load_table(paths: Sequence[Path]) -> pd.DataFrame:
    """One study's table; or several studies' rows, told apart by a `study` column."""
    tables = []
    for path in paths:
        folder = StudyFolder(path)
        seeds = _seed_counts(folder.manifest()) if folder.exists() else None
        tables.append(make_table(load_runs(path), seeds))
    if len(tables) == 1:
        return tables[0]
    names = [(path if path.is_dir() else path.parent).resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    rows = [
        {"study": name} | row
        for name, table in zip(names, tables, strict=True)
        for row in table.to_dict("records")
    ]
    columns = list(dict.fromkeys(column for table in tables for column in table))
    columns.sort(key=lambda column: (column != "config", not is_setting(column)))
    return typed(pd.DataFrame(rows, columns=["study", *columns], dtype=object))


def _seed_counts(manifest: Manifest) -> dict[str, int]:
    return {name: len(entry.settings["seeds"]) for name, entry in manifest.variants.items()}


def _winners(manifest: Manifest, records: list[RunRecord]) -> dict[str, dict[str, Any]]:
    configs = {record.variant: record.config for record in records if record.stage == "final"}
    return {
        name: config.model_dump(mode="json")
        | {key: manifest.variants[name].settings[key] for key in ("seeds", "resources")}
        for name, config in configs.items()
    }
