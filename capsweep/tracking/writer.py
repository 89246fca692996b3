"""A study's MLflow experiment: a parent run for each config, and a child for each seed.

What MLflow holds is read back on connecting, so writing a record again adds only what is new.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from mlflow import MlflowClient
from mlflow.entities import Metric

from capsweep.metrics import MAIN
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.notes import to_tags
from capsweep.records.record import RunRecord
from capsweep.study.dotted import look_up
from capsweep.tracking import private, store
from capsweep.tracking.attachments import withdraw
from capsweep.tracking.averages import (
    averaged_seeds,
    curves_checksum,
    is_curve,
    is_summary,
    mean_curves,
    seed_averages,
)
from capsweep.tracking.focus import Focus
from capsweep.tracking.migrate import migrate_experiment
from capsweep.tracking.model import LoggedModels
from capsweep.tracking.naming import find_or_create
from capsweep.tracking.reader import all_runs
from capsweep.tracking.receipt import digest_of_records
from capsweep.tracking.run import LoggedRun, as_params, run_name
from capsweep.tracking.store import CURVES_TAG, KEY_TAG, MARK_TAG, NAME_TAG, PARENT_TAG, WRITTEN_TAG

# MLflow draws KILLED as it draws FAILED, and pruning is no fault.
_STATUSES = {"running": "RUNNING", "done": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}
_EPOCHS_A_BATCH = 16  # MLflow takes 1,000 values a call


class Experiment:
    """Connects on creation. Any call may raise; a new instance then carries on correctly."""

    def __init__(
        self, folder: StudyFolder, manifest: Manifest, study_yaml: str, own_models: bool = True
    ) -> None:
        """Without `own_models`, a user's code is never imported to log a model of theirs."""
        self.folder = folder
        self.manifest = manifest
        self.study_yaml = study_yaml
        self.server = store.own_server()
        out = folder.path.parent
        if self.server is None:
            store.create_embedded(out)
            private.drop_connections(store.embedded_uri(out))
            store.relocate_artifacts(out)
        self.client = MlflowClient(self.server or store.embedded_uri(out))
        self.id = find_or_create(self.client, manifest, out)
        migrate_experiment(self.client, self.id, manifest)
        self.logged: dict[str, LoggedRun] = {}  # by the id of a record, or of its group
        for run in all_runs(self.client, self.id, deleted=True):
            if KEY_TAG in run.data.tags:
                self.logged[run.data.tags[KEY_TAG]] = LoggedRun(self.client, run)
        self.models = LoggedModels(self.client, self.id, folder, manifest, own_models)
        self.focus = Focus(manifest)
        self._written: dict[str, RunRecord] = {}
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
        for group, grouped in itertools.groupby(records, lambda record: record.group):
            members = list(grouped)
            shown, seeds = self._group(group)
            parent = self._get_or_create(group, shown, seeds, seed=None)
            for record in members:
                self._retire_if_outdated(record)
                if record.id not in self.logged:  # or it would have no parent to be found under
                    parent.restore()
            for record in members:
                yield record.id, self._write_child(record, parent, stopped)
            self._write_parent(group, stopped)
            trial = group.removesuffix("-final")
            if trial != group and trial in self.groups:
                self._write_parent(trial, stopped)  # it has won, or no longer has
            self._written |= {record.id: record for record in members}
        if stopped:
            self._end_open_runs()
            for group in sorted(self._awaiting_seeds):
                self._write_parent(group, stopped)
            if self._has_changed:  # a report may have been made meanwhile
                withdraw(self.client, self.id, self.folder)
            digest = digest_of_records(self._written.values())
            self.client.set_experiment_tag(self.id, store.LOGGED_TAG, digest)

    def _end_open_runs(self) -> None:
        """End the runs that a killed driver left, or that there was no time to update."""
        for logged in self.logged.values():
            if logged.status == "RUNNING" and not logged.deleted:
                logged.log(tags={"status": "interrupted"})
                logged.set_status("KILLED")

    def _before_a_change(self) -> None:
        if not self._has_changed:
            withdraw(self.client, self.id, self.folder)
            self._has_changed = True

    def _retire_if_outdated(self, record: RunRecord) -> None:
        """Retire the record's MLflow run if it was trained again, and has other numbers now."""
        child = self.logged.get(record.id)
        if not child or child.deleted:
            return
        epoch = int(child.metrics.get("epoch", 0))
        if epoch == 0:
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
        child = self._get_or_create(
            record.id, record, [record], record.seed, {PARENT_TAG: parent.id}
        )
        if child.deleted:  # its model is still listed
            self.models.set_stage(child, record.stage)
            return child.id
        logged_epochs = int(child.metrics.get("epoch", 0))
        lines = record.history[logged_epochs:]
        summaries = child.changed_summaries(_summaries(record), record.updated)
        if lines or summaries or child.tags.get("stage") != record.stage:
            self._before_a_change()
        for start in range(0, len(lines), _EPOCHS_A_BATCH):
            points = _by_epoch(lines[start : start + _EPOCHS_A_BATCH], record)
            child.log(self._first_things_first(points))

        tags = self._tags(child, record, [record], record.seed, stopped)
        tags |= to_tags(record, child.tags)
        tags[PARENT_TAG] = parent.id
        tags["reused"] = record.copy_of or ""
        tags["pictured"] = self._log_pictures(child, record)
        child.log(summaries, tags)
        self.models.write(child, record)
        _set_status(child, record, stopped)
        return child.id

    def _write_parent(self, group: str, stopped: bool) -> None:
        shown, seeds = self._group(group)
        parent = self._get_or_create(group, shown, seeds, seed=None)
        if parent.deleted:
            return
        metrics = []
        tags = {}
        if shown.status != "running":
            measured = averaged_seeds(seeds, shown)
            checksum = curves_checksum(measured)
            self._awaiting_seeds.discard(group)
            if not stopped and len(seeds) < self._seeds_asked(shown):
                self._awaiting_seeds.add(group)
            elif parent.tags.get(CURVES_TAG) != checksum:
                logged_epochs = int(parent.metrics.get("epoch", 0))
                # The curves of a trial that was paused and resumed only grow.
                if parent.tags.get(CURVES_TAG) != curves_checksum(measured, logged_epochs):
                    parent = self._without_curves(parent, shown, seeds)
                    logged_epochs = 0
                metrics = _by_epoch(mean_curves(measured, self.focus)[logged_epochs:], shown)
                tags[CURVES_TAG] = checksum
            by_seed = [run.metrics() for run in measured]
            summaries = seed_averages(by_seed, self.focus, parent.metrics)
            summaries |= self.focus.numbers(shown)
            metrics = parent.changed_summaries(summaries, shown.updated) + metrics
        tags |= self._tags(parent, shown, seeds, None, stopped)
        parent.log(self._first_things_first(metrics), tags)
        _set_status(parent, shown, stopped)

    def _first_things_first(self, points: list[Metric]) -> list[Metric]:
        """Compare opens on the metric that a run got first."""
        first = (self.focus.objective, f"{self.focus.objective}_mean")
        return sorted(points, key=lambda point: point.key not in first)

    def _group(self, group: str) -> tuple[RunRecord, list[RunRecord]]:
        """The run whose status stands for the group, and all of its seeds that count."""
        seeds = list(self.groups[group].values())
        seeds = [run for run in seeds if run.stage != "superseded"] or seeds
        return max(seeds, key=_precedence), seeds

    def _seeds_asked(self, run: RunRecord) -> int:
        """How many seeds a row's mean curves wait for, because they are costly to replace."""
        entry = self.manifest.variants.get(run.variant)
        return len(entry.settings["seeds"]) if entry and run.stage == "final" else 0

    def _without_curves(
        self, parent: LoggedRun, shown: RunRecord, seeds: list[RunRecord]
    ) -> LoggedRun:
        """The parent, cleared for new curves.

        A server cannot erase metrics, so there a new run takes the name, tags and children,
        and the metrics that the user has logged.
        """
        is_stale = parent.tags.get(CURVES_TAG) == store.STALE
        if not is_stale and not any(is_curve(key) for key in parent.metrics):
            return parent
        self._before_a_change()
        settings = shown.config.flat()
        ours = []
        for key in parent.metrics:
            if is_curve(key) or is_summary(key) or look_up(settings, key) is not None:
                ours.append(key)
        theirs = {key: value for key, value in parent.metrics.items() if key not in ours}
        if self.server is None:
            store.erase_metrics(self.folder.path.parent, parent.id, ours)
            parent.metrics = theirs
            return parent
        kept = []
        for key in theirs:
            kept += self.client.get_metric_history(parent.id, key)
        tags = dict(self.client.get_run(parent.id).data.tags)
        tags.pop(WRITTEN_TAG, None)
        tags.pop(CURVES_TAG, None)
        self.logged.pop(shown.group).retire()
        parent = self._get_or_create(shown.group, shown, seeds, None, tags)
        parent.log([Metric(one.key, one.value, one.timestamp, one.step) for one in kept])
        for run in self.groups[shown.group].values():
            child = self.logged.get(run.id)
            if child and not child.deleted:
                child.log(tags={PARENT_TAG: parent.id})
        return parent

    def _get_or_create(
        self,
        key: str,
        shown: RunRecord,
        seeds: list[RunRecord],
        seed: int | None,
        tags: Mapping[str, str] = {},
    ) -> LoggedRun:
        """The run with this key, with its settings and study file. A parent has no `seed`."""
        if key not in self.logged:
            mark = self._mark(shown, seeds, is_parent=seed is None)
            own = {KEY_TAG: key, "mlflow.source.name": "capsweep"}
            if NAME_TAG not in tags:
                own[NAME_TAG] = run_name(shown.label, mark, seed)
                own["config"] = shown.label
                if mark:
                    own[MARK_TAG] = mark
            run = self.client.create_run(self.id, int(1000 * shown.started), {**own, **tags})
            self.logged[key] = LoggedRun(self.client, run)
        logged = self.logged[key]
        if logged.deleted:
            return logged
        is_new = WRITTEN_TAG not in logged.tags
        if is_new or (logged.artifacts and not (logged.artifacts / "study.yaml").exists()):
            self.client.log_text(logged.id, self.study_yaml, "study.yaml")
        if is_new:
            settings = shown.config.in_effect()
            if seed is not None:  # a parent has an item of a list as a metric, and in the list
                settings |= shown.used() | {"seed": seed}
            logged.log(tags={WRITTEN_TAG: "settings"}, params=as_params(settings))
        return logged

    def _has_won(self, run: RunRecord) -> bool:
        """Whether it is a final run of a search, or a run of the trial that those come from."""
        if run.trial is None or run.stage == "superseded":
            return False
        if not run.of_search:
            return True
        finals = self.groups.get(f"{run.group}-final", {})
        return any(final.stage == "final" for final in finals.values())

    def _mark(self, shown: RunRecord, seeds: list[RunRecord], is_parent: bool) -> str:
        """What follows a run's name, in brackets."""
        marks = []
        if is_parent and self._has_won(shown):
            marks.append("won" if shown.of_search else f"winner, trial {shown.trial}")
        if shown.stage == "superseded":
            marks.append("superseded trial" if shown.of_search else "superseded")
        if shown.status in ("pruned", "failed"):
            marks.append(shown.status)
        if all(run.copy_of for run in seeds):
            marks.append("reused")
        return ", ".join(marks)

    def _tags(
        self,
        logged: LoggedRun,
        shown: RunRecord,
        seeds: list[RunRecord],
        seed: int | None,
        stopped: bool,
    ) -> dict[str, str]:
        is_parent = seed is None
        tags = {
            "variant": shown.variant,
            "stage": shown.stage,
            "status": "interrupted" if stopped and shown.status == "running" else shown.status,
            "cause": shown.cause,
            "data": shown.data,
            "winner": "true" if is_parent and self._has_won(shown) else "",
        }
        mark = self._mark(shown, seeds, is_parent)
        return shown.environment | tags | logged.name_tags(shown.label, mark, seed)

    def _log_pictures(self, child: LoggedRun, record: RunRecord) -> str:
        """Upload the new pictures. Returns the last epoch that has some in MLflow, if any does."""
        logged = int(child.tags.get("pictured") or 0)
        latest = logged
        for file in sorted(self.folder.pictures(record).glob("*-epoch*.png")):
            epoch = int(file.stem.rpartition("epoch")[2])
            if logged < epoch <= len(record.history):
                self.client.log_artifact(child.id, str(file), "pictures")
                latest = max(latest, epoch)
        return str(latest or "")


def _precedence(run: RunRecord) -> tuple[float, ...]:
    """A running seed stands for its config, else a failed one, else the one that got furthest."""
    if run.status == "running":
        return 2, run.updated
    if run.status == "failed":
        return 1, run.updated
    return 0, len(run.history), run.status == "done", run.updated


def _set_status(logged: LoggedRun, shown: RunRecord, stopped: bool) -> None:
    is_interrupted = stopped and shown.status == "running"
    logged.set_status("KILLED" if is_interrupted else _STATUSES[shown.status], shown.updated)


def _by_epoch(lines: list[dict[str, float]], record: RunRecord) -> list[Metric]:
    """Lines of a history as points, each at its epoch."""
    moment = int(1000 * record.updated)
    points = []
    for line in lines:
        for key, value in line.items():
            name = "epoch_seconds" if key == "seconds" else key
            points.append(Metric(name, float(value), moment, int(line["epoch"])))
    return points


def _summaries(record: RunRecord) -> dict[str, float]:
    """The metrics of a run that has ended, except those that are logged by epoch."""
    if record.status == "running" or not record.history:
        return {}
    by_epoch = record.history[-1].keys() - {"seconds"}
    return {key: value for key, value in record.metrics().items() if key not in by_epoch}
