"""A study's MLflow experiment: a parent run for each config, and a child for each seed.

What MLflow holds is read back on connecting, so writing a record again adds only what is new.
"""

import itertools
import math
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric

from capsweep.metrics import MAIN
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.notes import to_tags
from capsweep.records.record import RunRecord
from capsweep.tracking import private, store
from capsweep.tracking.attachments import withdraw
from capsweep.tracking.model import LoggedModels
from capsweep.tracking.naming import find_or_create
from capsweep.tracking.reader import all_runs
from capsweep.tracking.run import KEY_TAG, MARK_TAG, LoggedRun, as_params, run_name

_PARENT_TAG = "mlflow.parentRunId"
_CURVES_TAG = "capsweep.curves"  # on a parent: a checksum of the curves that it has
_WRITTEN_TAG = "capsweep.written"  # the run has its settings; the value says how it is laid out
_LAYOUT, _OLD_LAYOUT = "2", "true"  # summaries are at step 0; they were at other steps
# MLflow draws KILLED as it draws FAILED, and pruning is no fault.
_STATUSES = {"running": "RUNNING", "done": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}
_EPOCHS_A_BATCH = 16  # MLflow takes 1,000 values a call


class Experiment:
    """Connects on creation. Any call may raise; a new instance then carries on correctly."""

    def __init__(
        self, folder: StudyFolder, manifest: Manifest, study_yaml: str, own_models: bool = True
    ) -> None:
        """Without `own_models`, a model whose logging would import a user's code is left out."""
        self.folder, self.manifest, self.study_yaml = folder, manifest, study_yaml
        out, self.server = folder.path.parent, store.own_server()
        if self.server is None:
            store.create_embedded(out)
            private.drop_connections(store.embedded_uri(out))
            store.relocate_artifacts(out)
        self.client = MlflowClient(self.server or store.embedded_uri(out))
        self.id = find_or_create(self.client, manifest, out, self.server)
        self.logged = {
            key: LoggedRun(self.client, run)
            for run in all_runs(self.client, self.id, deleted=True)
            if (key := run.data.tags.get(KEY_TAG))
        }
        self.models = LoggedModels(self.client, self.id, folder, own_models)
        self.groups: dict[str, dict[int, RunRecord]] = defaultdict(dict)
        self._awaiting_seeds: set[str] = set()
        self._has_changed = False

    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Bring runs and their parents up to date, yielding each record's id and MLflow's.

        Once the driver has `stopped`, an unfinished run is marked as interrupted.
        """
        for record in records:
            self.groups[record.group][record.seed] = record
        records = sorted(records, key=lambda record: (record.trial or 0, record.group))
        for group, members in itertools.groupby(records, lambda record: record.group):
            parent = self._get_or_create(group, *self._group(group), seed=None)
            for record in members:
                yield record.id, self._write_child(record, parent, stopped)
            self._write_parent(group, stopped)
            if (trial := group.removesuffix("-final")) != group and trial in self.groups:
                self._write_parent(trial, stopped)  # it has won, or no longer has
        if stopped:
            self._end_open_runs()
            for group in sorted(self._awaiting_seeds):
                self._write_parent(group, stopped)
            if self._has_changed:  # a report may have been made meanwhile
                withdraw(self.client, self.id, self.folder)

    def _end_open_runs(self) -> None:
        """Those that a killed driver left, or that there was no time to bring up to date."""
        for logged in self.logged.values():
            if logged.status == "RUNNING" and not logged.deleted:
                logged.log(tags={"status": "interrupted"})
                logged.set_status("KILLED")

    def _before_a_change(self) -> None:
        if not self._has_changed:
            withdraw(self.client, self.id, self.folder)
            self._has_changed = True

    def _retire_if_outdated(self, record: RunRecord) -> None:
        """A run that is trained again may have other numbers."""
        child = self.logged.get(record.id)
        if not child or child.deleted or not (epoch := int(child.metrics.get("epoch", 0))):
            return
        if epoch > len(record.history):
            outdated = record.status != "running"
        else:
            line = record.history[epoch - 1]
            outdated = any(
                not math.isclose(child.metrics[key], line[key], rel_tol=1e-6)
                for key in {"loss", MAIN} & line.keys() & child.metrics.keys()
            )
        if outdated:
            self.models.set_stage(child, "replaced")
            self.logged.pop(record.id).retire()

    def _write_child(self, record: RunRecord, parent: LoggedRun, stopped: bool) -> str:
        self._retire_if_outdated(record)
        nesting = {_PARENT_TAG: parent.id}
        child = self._get_or_create(record.id, record, [record], record.seed, nesting)
        if child.deleted:
            return child.id
        lines = record.history[int(child.metrics.get("epoch", 0)) :]
        totals = {
            key: value
            for key, value in ({} if record.status == "running" else record.metrics()).items()
            if key not in record.history[-1].keys() - {"seconds"}
        }
        step = len(record.history) * (child.tags[_WRITTEN_TAG] == _OLD_LAYOUT)
        summaries = _changed(child, totals, record, step)
        if lines or summaries or child.tags.get("stage") != record.stage:
            self._before_a_change()
        for start in range(0, len(lines), _EPOCHS_A_BATCH):
            child.log(_by_epoch(lines[start : start + _EPOCHS_A_BATCH], record))
        tags = self._tags(child, record, [record], record.seed, stopped) | nesting
        tags |= to_tags(record, child.tags) | {"reused": record.copy_of or ""}
        child.log(summaries, tags | {"pictured": self._log_pictures(child, record)})
        self.models.write(child, record)
        _set_status(child, record, stopped)
        return child.id

    def _write_parent(self, group: str, stopped: bool) -> None:
        shown, seeds = self._group(group)
        parent = self._get_or_create(group, shown, seeds, seed=None)
        if parent.deleted:
            return
        metrics, tags = [], {}
        if shown.status != "running":
            counted = "pruned" if shown.status == "pruned" else "done"
            measured = sorted((r for r in seeds if r.status == counted), key=lambda r: r.seed)
            self._awaiting_seeds.discard(group)
            if not stopped and len(seeds) < self._seeds_asked(shown):
                self._awaiting_seeds.add(group)
            elif parent.tags.get(_CURVES_TAG) != (checksum := _checksum(measured)):
                parent = self._without_curves(parent, shown, seeds)
                metrics = _by_epoch(_mean_curves(measured), shown)
                tags = {_CURVES_TAG: checksum, _WRITTEN_TAG: _LAYOUT}
            metrics += _changed(parent, _averages([run.metrics() for run in measured]), shown)
        parent.log(metrics, tags | self._tags(parent, shown, seeds, None, stopped))
        _set_status(parent, shown, stopped)

    def _group(self, group: str) -> tuple[RunRecord, list[RunRecord]]:
        """The seeds that count, and first the one whose status stands for them all."""
        seeds = list(self.groups[group].values())
        seeds = [run for run in seeds if run.stage != "superseded"] or seeds
        order = ("done", "pruned", "failed", "running")
        return max(seeds, key=lambda run: (order.index(run.status), run.updated)), seeds

    def _seeds_asked(self, run: RunRecord) -> int:
        """Of a row. Its mean curves wait for them all, because they are costly to replace."""
        entry = self.manifest.variants.get(run.variant)
        return len(entry.settings["seeds"]) if entry and run.stage == "final" else 0

    def _without_curves(
        self, parent: LoggedRun, shown: RunRecord, seeds: list[RunRecord]
    ) -> LoggedRun:
        """A server cannot erase metrics, so there a new run takes the name, tags and children."""
        is_old = parent.tags[_WRITTEN_TAG] == _OLD_LAYOUT
        if not (parent.metrics and is_old) and not any(map(_is_curve, parent.metrics)):
            return parent
        self._before_a_change()
        if self.server is None:
            store.erase_metrics(self.folder.path.parent, parent.id)
            parent.metrics = {}
            return parent
        tags = self.client.get_run(parent.id).data.tags
        tags = {key: value for key, value in tags.items() if key not in (_WRITTEN_TAG, _CURVES_TAG)}
        self.logged.pop(shown.group).retire()
        parent = self._get_or_create(shown.group, shown, seeds, None, tags)
        for run in self.groups[shown.group].values():
            if (child := self.logged.get(run.id)) and not child.deleted:
                child.log(tags={_PARENT_TAG: parent.id})
        return parent

    def _get_or_create(
        self,
        key: str,
        shown: RunRecord,
        seeds: list[RunRecord],
        seed: int | None,
        tags: Mapping[str, str] = {},
    ) -> LoggedRun:
        if key not in self.logged:
            mark = self._mark(shown, seeds, is_parent=seed is None)
            own = {KEY_TAG: key, "mlflow.source.name": "capsweep"}
            if "mlflow.runName" not in tags:
                own |= {"mlflow.runName": run_name(shown.label, mark, seed), "config": shown.label}
                own |= {MARK_TAG: mark} if mark else {}
            run = self.client.create_run(self.id, int(1000 * shown.started), {**own, **tags})
            self.logged[key] = LoggedRun(self.client, run)
        logged = self.logged[key]
        if logged.deleted:
            return logged
        is_new = _WRITTEN_TAG not in logged.tags
        if is_new or (logged.artifacts and not (logged.artifacts / "study.yaml").exists()):
            self.client.log_text(logged.id, self.study_yaml, "study.yaml")
        if is_new:
            settings = shown.config.in_effect() | shown.used()
            if seed is not None:
                settings["seed"] = seed
            logged.log(tags={_WRITTEN_TAG: _LAYOUT}, params=as_params(settings))
        return logged

    def _has_won(self, run: RunRecord) -> bool:
        """Whether it is a final run of a search, or a run of the trial that those come from."""
        finals = self.groups.get(f"{run.group}-final", {}).values() if run.of_search else [run]
        is_current = run.trial is not None and run.stage != "superseded"
        return is_current and any(final.stage == "final" for final in finals)

    def _mark(self, shown: RunRecord, seeds: list[RunRecord], is_parent: bool) -> str:
        """What follows a run's name, in brackets."""
        has_won = is_parent and self._has_won(shown)
        marks = {
            "won" if shown.of_search else f"winner, trial {shown.trial}": has_won,
            "superseded trial" if shown.of_search else "superseded": shown.stage == "superseded",
            shown.status: shown.status in ("pruned", "failed"),
            "reused": all(run.copy_of for run in seeds),
        }
        return ", ".join(mark for mark, applies in marks.items() if applies)

    def _tags(
        self,
        logged: LoggedRun,
        shown: RunRecord,
        seeds: list[RunRecord],
        seed: int | None,
        stopped: bool,
    ) -> dict[str, str]:
        tags = {
            "variant": shown.variant,
            "stage": shown.stage,
            "status": "interrupted" if stopped and shown.status == "running" else shown.status,
            "cause": shown.cause,
            "data": shown.data,
            "winner": "true" * (seed is None and self._has_won(shown)),
        }
        mark = self._mark(shown, seeds, is_parent=seed is None)
        return shown.environment | tags | logged.name_tags(shown.label, mark, seed)

    def _log_pictures(self, child: LoggedRun, record: RunRecord) -> str:
        """Returns the last epoch whose pictures MLflow has, if there is one."""
        logged = latest = int(child.tags.get("pictured") or 0)
        for file in sorted(self.folder.pictures(record).glob("*-epoch*.png")):
            if logged < (epoch := int(file.stem.rpartition("epoch")[2])) <= len(record.history):
                self.client.log_artifact(child.id, str(file), "pictures")
                latest = max(latest, epoch)
        return str(latest or "")


def _set_status(logged: LoggedRun, shown: RunRecord, stopped: bool) -> None:
    is_interrupted = stopped and shown.status == "running"
    logged.set_status("KILLED" if is_interrupted else _STATUSES[shown.status], shown.updated)


def _by_epoch(lines: list[dict[str, float]], record: RunRecord) -> list[Metric]:
    moment = int(1000 * record.updated)
    return [
        Metric("epoch_seconds" if key == "seconds" else key, float(value), moment, step)
        for line in lines
        for step in [int(line["epoch"])]
        for key, value in line.items()
    ]


def _changed(
    logged: LoggedRun, summaries: dict[str, float], record: RunRecord, step: int = 0
) -> list[Metric]:
    """At step 0 MLflow draws a bar, and not a curve.

    A metric that is logged again is dated now: of two at one time, MLflow shows the higher.
    """
    now, then = int(1000 * time.time()), int(1000 * record.updated)
    return [
        Metric(key, float(value), now if key in logged.metrics else then, step)
        for key, value in summaries.items()
        if logged.metrics.get(key) != value
    ]


def _is_curve(key: str) -> bool:
    is_summary = key.endswith(("_mean", "_std"))
    return key in ("epoch", "loss") or (key.startswith("val_") and not is_summary)


def _checksum(runs: list[RunRecord]) -> str:
    """Of what the mean curves are made from."""
    losses = [[line.get("loss") for line in run.history] for run in runs]
    return f"{zlib.crc32(repr(losses).encode()):08x}"


def _mean_curves(runs: list[RunRecord]) -> list[dict[str, float]]:
    """As far as the shortest run goes: a mean over fewer and fewer seeds would jump."""
    return [
        {
            key: math.fsum(line[key] for line in lines) / len(lines)
            for key in filter(_is_curve, lines[0])
            if all(key in line for line in lines)
        }
        for lines in zip(*(run.history for run in runs), strict=False)
    ]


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
