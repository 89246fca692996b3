"""The files in a study's folder, all made from its records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.notes import split_notes
from capsweep.records.record import RunRecord
from capsweep.results import Results
from capsweep.study.study import study_tree
from capsweep.study.table_settings import TableChoices
from capsweep.study.yaml_files import to_yaml
from capsweep.tables.frames import to_csv
from capsweep.tables.request import table_text
from capsweep.tables.runs import runs_of
from capsweep.tables.sources import Source, load_source, merged_table
from capsweep.tracking.attachments import TABLE_FILES, attach


def write_outputs(
    folder: StudyFolder, say: Callable[[str], None] = lambda _: None, attached: bool = False
) -> Results:
    """If `attached`, MLflow gets the tables too."""
    manifest, records = folder.manifest(), folder.records()
    source = Source.of(folder, manifest, runs_of(folder, records))
    table, runs = source.table(), source.runs
    runs = runs[runs.status != "running"].reset_index(drop=True)
    write_atomically(folder.path / "runs.csv", to_csv(runs))
    write_atomically(folder.path / "table.csv", to_csv(table))
    write_atomically(folder.path / "table.md", saved_table(source, "md", say))
    write_atomically(folder.path / "table.tex", saved_table(source, "latex"))
    if winners := _winners(manifest, records):
        name = f"{manifest.name}-best"
        if list(winners) == [manifest.name]:
            winners = {name: winners[manifest.name]}
        best = study_tree(name, winners, manifest.model_folders)
        write_atomically(folder.path / "best.yaml", to_yaml(best))
    files = [folder.path / name for name in TABLE_FILES]
    if attached and records and (problem := attach(folder, records, files)):
        say(f"MLflow did not get the table ({problem}).")
    troubled = table[(table.failed > 0) | (table.n == 0)]
    problems = [f"{row.config}: {split_notes(row.note)[0]}" for row in troubled.itertuples()]
    return Results(runs, table, folder.path, problems, partial(saved_table, source))


def saved_table(source: Source, kind: str, say: Callable[[str], None] = lambda _: None) -> str:
    """As the study's `table` section asks. One that does not fit must not cost a run its table."""
    try:
        return table_text([source], kind, say=say)
    except InputError as error:
        say(f"Warning: the study's table section is not used: {error}")
        return table_text([replace(source, choices=TableChoices())], kind)


def load_table(paths: Sequence[Path]) -> pd.DataFrame:
    """One study's table; or several studies' rows, told apart by a `study` column."""
    return merged_table([load_source(path) for path in paths])


def _winners(manifest: Manifest, records: list[RunRecord]) -> dict[str, dict[str, Any]]:
    configs = {record.variant: record.config for record in records if record.stage == "final"}
    return {
        name: config.model_dump(mode="json")
        | {key: manifest.variants[name].settings[key] for key in ("seeds", "resources")}
        for name, config in configs.items()
    }
