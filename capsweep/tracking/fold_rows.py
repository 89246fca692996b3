"""A cross-validated row's own run. It has the table's numbers, and its folds' runs lie under it."""

import csv
import math
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from capsweep.metrics import is_setting
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.records.seeds import table_row
from capsweep.tracking.averages import is_summary
from capsweep.tracking.reader import all_runs
from capsweep.tracking.store import KEY_TAG, PARENT_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_ROW_TAG = "capsweep.folds"  # the name of the row


def join_folds(
    client: "MlflowClient", experiment: str, folder: StudyFolder, records: list[RunRecord]
) -> None:
    """Call it when `table.csv` is of these records."""
    by_row = defaultdict(list)
    for record in records:
        if table_row(record) != record.variant:
            by_row[table_row(record)].append(record)
    if not by_row:
        return
    runs = list(all_runs(client, experiment, deleted=True))
    rows = {run.data.tags[_ROW_TAG]: run for run in runs if _ROW_TAG in run.data.tags}
    loose = [run for run in runs if PARENT_TAG not in run.data.tags and not _is_deleted(run)]
    table = _read_table(folder)
    for name, members in by_row.items():
        groups = {record.group for record in members}
        folds = [run for run in loose if run.data.tags.get(KEY_TAG) in groups]
        row = rows.get(name) or _create(client, experiment, name, members)
        if _is_deleted(row) and not folds:
            continue
        if _is_deleted(row):
            client.restore_run(row.info.run_id)
        for fold in folds:
            client.set_tag(fold.info.run_id, PARENT_TAG, row.info.run_id)
        _log(client, row, table.get(name, {}))


def withdraw_numbers(client: "MlflowClient", experiment: str) -> None:
    """Until the next table. MLflow has no call that deletes a metric, so each becomes NaN."""
    for row in client.search_runs([experiment], f"tags.`{_ROW_TAG}` != ''"):
        _log(client, row, dict.fromkeys(filter(_is_of_the_table, row.data.metrics), math.nan))


def _create(client: "MlflowClient", experiment: str, name: str, members: list[RunRecord]) -> "Run":
    """It is dated last, since MLflow lists the latest runs first."""
    moment = int(1000 * max(record.updated for record in members))
    tags = {_ROW_TAG: name, "config": name, "mlflow.source.name": "capsweep"}
    run = client.create_run(experiment, moment, tags, f"{name} (all folds)")
    client.set_terminated(run.info.run_id, "FINISHED", moment)
    return run


def _log(client: "MlflowClient", row: "Run", numbers: dict[str, float]) -> None:
    from mlflow.entities import Metric

    now = int(1000 * time.time())
    changed = [key for key, value in numbers.items() if row.data.metrics.get(key) != value]
    points = [Metric(key, numbers[key], now, 0) for key in changed]
    client.log_batch(row.info.run_id, points, synchronous=True)


def _read_table(folder: StudyFolder) -> dict[str, dict[str, float]]:
    table = {}
    with (folder.path / "table.csv").open(encoding="utf-8", newline="") as file:
        for line in csv.DictReader(file):
            keys = sorted(filter(_is_of_the_table, line), key=lambda key: "_" not in key)
            numbers = {key: float(line[key]) for key in keys if line[key]}
            table[line["config"]] = numbers
            table.setdefault(line["config"].removeprefix("'"), numbers)  # it looked like a formula
    return table


def _is_of_the_table(key: str) -> bool:
    return is_summary(key) and not is_setting(key)


def _is_deleted(run: "Run") -> bool:
    return bool(run.info.lifecycle_stage == "deleted")
