"""The files in a study's folder, all made from its records."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.messages import say
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.notes import split_notes
from capsweep.records.record import RunRecord
from capsweep.results import Results
from capsweep.study.folds import with_folds_joined
from capsweep.study.study import study_tree
from capsweep.study.table_settings import TableChoices
from capsweep.study.yaml_files import to_yaml
from capsweep.tables.averaging import metrics_of
from capsweep.tables.bootstrap import BOOTSTRAP, add_intervals
from capsweep.tables.classes import class_table
from capsweep.tables.frames import Frame, rows_of, to_csv, to_pandas, typed
from capsweep.tables.request import table_text
from capsweep.tables.runs import runs_of
from capsweep.tables.sources import Source, load_source, merged_table, with_bootstraps
from capsweep.tracking.attachments import TABLE_FILES, attach

if TYPE_CHECKING:
    import pandas as pd


def write_outputs(folder: StudyFolder, attached: bool = False, warn: bool = True) -> Results:
    """Write `runs.csv`, the tables and `best.yaml`. If `attached`, MLflow gets the tables too.

    With `warn`, the user is told of faults in the study's `table` section.
    """
    manifest = folder.manifest()
    records = folder.records()
    source = Source.of(folder, manifest, runs_of(folder, records))
    table = _with_saved_intervals(source.table(), [source])
    runs = source.runs.without("status", "running")
    write_atomically(folder.path / "runs.csv", to_csv(runs))
    write_atomically(folder.path / "table.csv", to_csv(table))
    write_atomically(folder.path / "table.md", saved_table(source, "md", warn))
    write_atomically(folder.path / "table.tex", saved_table(source, "latex"))
    write_atomically(folder.path / "classes.csv", to_csv(class_table(folder, records)))
    _write_best(folder, manifest, records)
    if attached and records:
        problem = attach(folder, records, [folder.path / name for name in TABLE_FILES])
        if problem:
            say(f"MLflow did not get the table ({problem}).")
    troubled = [row for row in table.rows if row["failed"] or not row["n"]]
    problems = [f"{row['config']}: {split_notes(row['note'])[0]}" for row in troubled]
    return Results(
        partial(to_pandas, runs),
        partial(to_pandas, table),
        folder.path,
        problems,
        partial(saved_table, source),
    )


def saved_table(source: Source, kind: str, warn: bool = False) -> str:
    """The table as the study's `table` section asks, or the default one if that does not fit."""
    try:
        return table_text([source], kind, warn=warn)
    except InputError as error:
        if warn:
            say(f"Warning: the study's table section is not used: {error}")
        return table_text([replace(source, choices=TableChoices())], kind)


def table_with_every_column(source: Source) -> str:
    """As text, with the study's statistics. Its layout could leave a new test set out."""
    statistics = {"spread", "confidence", "baseline", "bold", "labels", "formats"}
    choices = TableChoices(**source.choices.model_dump(include=statistics))
    return saved_table(replace(source, choices=choices), "text")


def table_of_studies(paths: Sequence[Path]) -> "pd.DataFrame":
    """One study's table; or several studies' rows, told apart by a `study` column."""
    sources = [load_source(path) for path in paths]
    return to_pandas(_with_saved_intervals(merged_table(sources), sources))


def _with_saved_intervals(table: Frame, sources: Sequence[Source]) -> Frame:
    """With the bootstrap's bounds as `_low` and `_high`, if the studies ask for those."""
    if any(source.choices.spread != BOOTSTRAP for source in sources):
        return table
    metrics = metrics_of(table.columns)
    rows = rows_of(with_bootstraps(table, sources))
    for row in rows:
        add_intervals(row, metrics, TableChoices().confidence)  # that of the other columns
    return replace(typed(rows, table.columns, table.floats), own=table.own)


def _write_best(folder: StudyFolder, manifest: Manifest, records: list[RunRecord]) -> None:
    """Write the configs of the final runs as a study of their own."""
    configs = {record.variant: record.config for record in records if record.stage == "final"}
    if not configs:
        return
    winners: dict[str, dict[str, Any]] = {}
    for variant, config in configs.items():
        winners[variant] = config.model_dump(mode="json")
        for key in ("seeds", "resources"):
            winners[variant][key] = manifest.variants[variant].settings[key]
    name = f"{manifest.name}-best"
    winners = with_folds_joined(winners)
    if list(winners) == [manifest.name]:  # a study without variants names its row after itself
        winners = {name: winners[manifest.name]}
    best = study_tree(name, winners, manifest.model_folders)
    write_atomically(folder.path / "best.yaml", to_yaml(best))
