"""A study's MLflow experiment: a parent run for each config, and a child for each seed.

What MLflow holds is read back on connecting, so writing a record again adds only what is new.
"""

import itertools
import math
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

from capsweep.formatting import format_value
from capsweep.metrics import MAIN
from capsweep.models.catalog import MODELS
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.mlflow import private, store
from capsweep.records.mlflow.model import save_pyfunc
from capsweep.records.mlflow.naming import find_or_create
from capsweep.records.mlflow.reader import all_runs
from capsweep.records.notes import to_tags
from capsweep.records.record import RunRecord

_KEY_TAG, _WRITTEN_TAG = "capsweep.key", "capsweep.written"
_STATUSES = {"running": "RUNNING", "done": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
_EPOCHS_A_BATCH = 16  # MLflow takes 1,000 values a call


@dataclass
class _Logged:
    """What MLflow has of one run."""

    run_id: str
    status: str = "RUNNING"
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    deleted: bool = False
    artifacts: Path | None = None  # their folder, if it is on this machine


class Experiment:
    """Connects on creation. Any call may raise; a new instance then carries on correctly."""

    def __init__(
        self, folder: StudyFolder, manifest: Manifest, study_yaml: str, own_models: bool = True
    ) -> None:
        """Without `own_models`, a model whose logging would import a user's code is left out."""
        self.folder, self.study_yaml, self.own_models = folder, study_yaml, own_models
        out, server = folder.path.parent, store.own_server()
        if server is None:
            store.create_embedded(out)
            private.drop_connections(store.embedded_uri(out))
            store.relocate_artifacts(out)
        self.client = MlflowClient(server or store.embedded_uri(out))
        self.id = find_or_create(self.client, manifest, out, server)
        runs = all_runs(self.client, self.id, deleted=True)
        self.logged = {key: _as_logged(r) for r in runs if (key := r.data.tags.get(_KEY_TAG))}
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
        if stopped:
            self._end_open_runs()

    def _end_open_runs(self) -> None:
        """Those that a killed driver left, or that there was no time to bring up to date."""
        for logged in self.logged.values():
            if logged.status == "RUNNING" and not logged.deleted:
                self._log(logged, [], {"status": "interrupted"})
                self.client.set_terminated(logged.run_id, "KILLED")
                logged.status = "KILLED"

    def _retire_if_outdated(self, record: RunRecord) -> None:
        """A run that is trained again may have other numbers, and MLflow cannot take any back."""
        child = self.logged.get(record.id)
        if not child or child.deleted or not (epoch := int(child.metrics.get("epoch", 0))):
            return
        if epoch > len(record.history):
            outdated = record.status in ("done", "pruned")
        else:
            line = record.history[epoch - 1]
            outdated = any(
                not math.isclose(child.metrics[key], line[key], rel_tol=1e-6)
                for key in {"loss", MAIN} & line.keys() & child.metrics.keys()
            )
        if outdated:
            self._log(child, [], {_KEY_TAG: f"{record.id} (replaced)"})
            self.client.set_terminated(child.run_id, "KILLED")
            self.client.delete_run(child.run_id)
            del self.logged[record.id]

    def _write_child(self, record: RunRecord, parent: _Logged, stopped: bool) -> str:
        self._retire_if_outdated(record)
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
        tags |= to_tags(record, child.tags)
        tags["mlflow.runName"] = f"{_name(record)} seed {record.seed}"
        if (
            record.status == "done"
            and record.stage != "search"
            and self._lacks_model(child, record)
        ):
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
        measured = [record.metrics() for record in seeds if record.status == counted]
        averages = {} if status == "running" else _averages(measured)
        metrics = [
            _metric(key, value, last, len(measured), again=key in parent.metrics)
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
            name = _name(record) + (f" seed {record.seed}" if params else "")
            run = self.client.create_run(self.id, int(1000 * record.started), tags, name)
            self.logged[key] = _as_logged(run)
        logged = self.logged[key]
        if logged.deleted:
            return logged
        is_new = _WRITTEN_TAG not in logged.tags
        if is_new or (logged.artifacts and not (logged.artifacts / "study.yaml").exists()):
            self.client.log_text(logged.run_id, self.study_yaml, "study.yaml")
        if is_new:
            settings = record.config.flat() | record.chosen | params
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
                [Param(key, format_value(value)) for key, value in (params or {}).items()],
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

    def _lacks_model(self, child: _Logged, record: RunRecord) -> bool:
        """Only a copy in the embedded store is compared with the checkpoint."""
        checkpoint = self.folder.checkpoint(record)
        if not checkpoint.exists():
            return False
        settings = record.config.model
        if not self.own_models and (settings["name"] not in MODELS or _has_own_stem(settings)):
            return False
        if "model" not in child.tags or child.artifacts is None:
            return "model" not in child.tags
        model = child.artifacts / "model"
        copy = model / "data" / "model.safetensors"
        if not copy.exists() or not (model / "MLmodel").exists():
            return True
        return copy.read_bytes() != checkpoint.read_bytes() and bool(read_checkpoint(checkpoint))

    def _log_model(self, child: _Logged, record: RunRecord) -> str:
        """Returns the artifact's name."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "model.safetensors")
            shutil.copyfile(self.folder.checkpoint(record), copy)
            save_pyfunc(copy, record.config.model, Path(scratch, "model"))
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


def _as_logged(run: Run) -> _Logged:
    deleted = run.info.lifecycle_stage == "deleted"
    embedded = store.own_server() is None and run.info.artifact_uri.startswith("file:")
    artifacts = (private.local_path(run.info.artifact_uri)) if embedded else None
    metrics, tags = dict(run.data.metrics), dict(run.data.tags)
    return _Logged(run.info.run_id, run.info.status, metrics, tags, deleted, artifacts)


def _has_own_stem(model: dict[str, Any]) -> bool:
    return ":" in (stem := str(model.get("stem"))) and not stem.startswith("timm:")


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
    """A metric that is logged `again` is dated now: of two at one time, MLflow shows the higher."""
    return Metric(
        key, float(value), int(1000 * (time.time() if again else record.updated)), int(step)
    )


def _averages(metrics: list[dict[str, float]]) -> dict[str, float]:
    averages: dict[str, float] = {"n": len(metrics)}
    for key in dict.fromkeys(key for run in metrics for key in run):
        values = [run[key] for run in metrics if key in run]
        if key == "params":
            averages[key] = values[0]
            continue
        averages[f"{key}_mean"] = float(np.mean(values))
        if len(values) > 1:
            averages[f"{key}_std"] = float(np.std(values, ddof=1))
    return averages
