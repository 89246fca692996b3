"""A study's MLflow experiment: a parent run for each config, and a child for each seed.

What MLflow holds is read back on connecting, so writing a record again adds only what is new.
"""

import itertools
import json
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from capsweep.records import store
from capsweep.records.folder import StudyFolder, aside_name
from capsweep.records.manifest import Manifest
from capsweep.records.pyfunc import save_pyfunc
from capsweep.records.record import RunRecord
from capsweep.records.remote import all_runs
from capsweep.spelling import spell

_KEY_TAG, _WRITTEN_TAG = "capsweep.key", "capsweep.written"
_STATUSES = {"running": "RUNNING", "done": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
_MOST_COLUMNS = 12
_EPOCHS_A_BATCH = 16  # MLflow takes 1,000 values a call


@dataclass
class _Logged:
    """What MLflow has of one run."""

    run_id: str
    status: str = "RUNNING"
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    deleted: bool = False


class Experiment:
    """Connects on creation. Any call may raise; a new instance then carries on correctly."""

    def __init__(self, folder: StudyFolder, manifest: Manifest, study_yaml: str) -> None:
        self.folder, self.study_yaml = folder, study_yaml
        out, server = folder.path.parent, store.own_server()
        if server is None:
            store.create_embedded(out)
            store.relocate_artifacts(out)
        self.client = MlflowClient(server or store.embedded_uri(out))
        self.id = self._find_or_create(manifest, embedded=server is None)
        runs = all_runs(self.client, self.id, deleted=True)
        self.logged = {run.data.tags.get(_KEY_TAG): _as_logged(run) for run in runs}
        self.groups: dict[str, dict[int, RunRecord]] = defaultdict(dict)

    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Bring runs and their parents up to date, yielding each record's id and MLflow's.

        Once the driver has `stopped`, an unfinished run is marked as interrupted.
        """
        for record in records:
            self.groups[record.group][record.seed] = record
        records = sorted(records, key=lambda record: (record.trial or 0, record.group))
        for group, members in itertools.groupby(records, lambda record: record.group):
            seeds = list(self.groups[group].values())
            parent = self._get_or_create(group, seeds[0], {}, {})
            for record in members:
                yield record.id, self._write_child(record, parent, stopped)
            self._write_parent(parent, seeds, stopped)

    def _write_child(self, record: RunRecord, parent: _Logged, stopped: bool) -> str:
        nesting = {"mlflow.parentRunId": parent.run_id}
        child = self._get_or_create(record.id, record, {"seed": record.seed}, nesting)
        if child.deleted:
            return child.run_id
        lines = record.history[int(child.metrics.get("epoch", 0)) :]
        for start in range(0, len(lines), _EPOCHS_A_BATCH):
            metrics = [
                _metric("epoch_seconds" if key == "seconds" else key, value, record, line["epoch"])
                for line in lines[start : start + _EPOCHS_A_BATCH]
                for key, value in line.items()
            ]
            self._log(child, metrics, {})
        totals = {} if record.status == "running" else record.metrics()
        metrics = [
            _metric(key, value, record, len(record.history), again=key in child.metrics)
            for key, value in totals.items()
            if key not in record.history[-1].keys() - {"seconds"}
            and child.metrics.get(key) != value
        ]
        tags = _tags(record, record.status, stopped) | {"cause": record.cause}
        tags["mlflow.runName"] = f"{_name(record)} seed {record.seed}"
        if record.status == "done" and record.stage != "search" and "model" not in child.tags:
            tags["model"] = self._log_model(child, record)
        tags["pictured"] = self._log_pictures(child, record)
        self._log(child, metrics, tags)
        self._set_status(child, record.status, stopped, record)
        return child.run_id

    def _write_parent(self, parent: _Logged, seeds: list[RunRecord], stopped: bool) -> None:
        if parent.deleted:
            return
        statuses = {record.status for record in seeds}
        status = next(s for s in ("running", "failed", "pruned", "done") if s in statuses)
        last = max(seeds, key=lambda record: record.updated)
        counted = "pruned" if status == "pruned" else "done"
        figures = [record.metrics() for record in seeds if record.status == counted]
        averages = {} if status == "running" else _averages(figures)
        metrics = [
            _metric(key, value, last, len(figures), again=key in parent.metrics)
            for key, value in averages.items()
            if parent.metrics.get(key) != value
        ]
        self._log(parent, metrics, _tags(last, status, stopped) | {"mlflow.runName": _name(last)})
        self._set_status(parent, status, stopped, last)

    def _get_or_create(
        self, key: str, record: RunRecord, params: dict[str, Any], tags: dict[str, str]
    ) -> _Logged:
        if key not in self.logged:
            tags = tags | {_KEY_TAG: key, "mlflow.source.name": "capsweep"}
            run = self.client.create_run(self.id, int(1000 * record.started), tags, _name(record))
            self.logged[key] = _Logged(run.info.run_id)
        logged = self.logged[key]
        if _WRITTEN_TAG not in logged.tags and not logged.deleted:
            settings = record.config.flat() | record.chosen | params
            self.client.log_text(logged.run_id, self.study_yaml, "study.yaml")
            self._log(logged, [], {_WRITTEN_TAG: "true"}, settings)
        return logged

    def _log(
        self,
        logged: _Logged,
        metrics: list[Metric],
        tags: dict[str, str],
        params: dict[str, Any] | None = None,
    ) -> None:
        tags = {key: value for key, value in tags.items() if logged.tags.get(key, "") != value}
        if metrics or tags:
            self.client.log_batch(
                logged.run_id,
                metrics,
                [Param(key, spell(value)) for key, value in (params or {}).items()],
                [RunTag(key, value) for key, value in tags.items()],
                synchronous=True,
            )
            logged.metrics |= {metric.key: metric.value for metric in metrics}
            logged.tags |= tags

    def _log_pictures(self, child: _Logged, record: RunRecord) -> str:
        """Returns the last epoch whose pictures MLflow has, if there is one."""
        logged = latest = int(child.tags.get("pictured") or 0)
        for file in sorted(self.folder.pictures(record).glob("*-epoch*.png")):
            if logged < (epoch := int(file.stem.rpartition("epoch")[2])) <= len(record.history):
                self.client.log_artifact(child.run_id, str(file), "pictures")
                latest = max(latest, epoch)
        return str(latest or "")

    def _log_model(self, child: _Logged, record: RunRecord) -> str:
        """Returns the artifact's name, or nothing if the user has deleted the checkpoint."""
        if not self.folder.checkpoint(record).exists():
            return ""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "model.safetensors")
            shutil.copyfile(self.folder.checkpoint(record), copy)
            save_pyfunc(copy, record.config.model["name"], Path(scratch, "model"))
            self.client.log_artifacts(child.run_id, str(Path(scratch, "model")), "model")
        return "model"

    def _set_status(self, logged: _Logged, status: str, stopped: bool, record: RunRecord) -> None:
        wanted = "KILLED" if stopped and status == "running" else _STATUSES[status]
        if wanted == logged.status:
            return
        if wanted == "RUNNING":
            self.client.update_run(logged.run_id, status=wanted)
        else:
            self.client.set_terminated(logged.run_id, wanted, int(1000 * record.updated))
        logged.status = wanted

    def _find_or_create(self, manifest: Manifest, embedded: bool) -> str:
        """An experiment of the same name from another folder's study is never written to."""
        own_name = f"{manifest.name}.{manifest.id[:8]}"
        for name in (own_name, manifest.name):
            found = self.client.get_experiment_by_name(name)
            if found and found.tags.get(store.STUDY_TAG) == manifest.id:
                if found.lifecycle_stage == "deleted":
                    self.client.restore_experiment(found.experiment_id)
                return found.experiment_id
        if (
            found
            and embedded
            and found.lifecycle_stage != "deleted"
            and store.STUDY_TAG in found.tags
        ):
            # Its folder was set aside or deleted, since this study now has that path.
            aside = aside_name(found.name, float(found.tags.get("capsweep.created", 0)))
            if self.client.get_experiment_by_name(aside) is None:
                self.client.rename_experiment(found.experiment_id, aside)
                found = None
        artifacts = self.folder.path.parent / store.ARTIFACTS / manifest.id
        tags = {
            store.STUDY_TAG: manifest.id,
            "capsweep.created": str(manifest.created),
            "mlflow.experimentKind": "custom_model_development",
            f"mlflow.sharedViewState.{store.VIEW}": _view(manifest),
        }
        return self.client.create_experiment(
            own_name if found else manifest.name, artifacts.as_uri() if embedded else None, tags
        )


def _view(manifest: Manifest) -> str:
    """The columns that `capsweep ui` links to; MLflow by itself shows no metric or setting."""
    searched = (
        entry.settings.get("search", {}).get("space", {}) for entry in manifest.variants.values()
    )
    settings = list(dict.fromkeys(key for space in searched for key in space))[:_MOST_COLUMNS]
    metrics = ["val_error_mean", "test_error_mean", "test_error_std", "val_error", "test_error"]
    columns = [*(f"metrics.`{name}`" for name in metrics), *(f"params.`{key}`" for key in settings)]
    return json.dumps({"selectedColumns": [*columns, "tags.`status`"]})


def _as_logged(run: Run) -> _Logged:
    deleted = run.info.lifecycle_stage == "deleted"
    return _Logged(run.info.run_id, run.info.status, run.data.metrics, run.data.tags, deleted)


def _name(record: RunRecord) -> str:
    return f"{record.label} (superseded)" if record.stage == "superseded" else record.label


def _tags(record: RunRecord, status: str, stopped: bool) -> dict[str, str]:
    return record.environment | {
        "config": record.label,
        "variant": record.variant,
        "stage": record.stage,
        "status": "interrupted" if stopped and status == "running" else status,
        "data": record.data,
    }


def _metric(key: str, value: float, record: RunRecord, step: float, again: bool = False) -> Metric:
    """A figure that is logged `again` is dated now: of two at one time, MLflow shows the higher."""
    return Metric(
        key, float(value), int(1000 * (time.time() if again else record.updated)), int(step)
    )


def _averages(figures: list[dict[str, float]]) -> dict[str, float]:
    averages: dict[str, float] = {"n": len(figures)}
    for key in dict.fromkeys(key for run in figures for key in run):
        values = [run[key] for run in figures if key in run]
        if key == "params":
            averages[key] = values[0]
            continue
        averages[f"{key}_mean"] = float(np.mean(values))
        if len(values) > 1:
            averages[f"{key}_std"] = float(np.std(values, ddof=1))
    return averages
