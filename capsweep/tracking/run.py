"""One run in MLflow. What it holds is remembered, so that only changes are sent."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from capsweep.formatting import format_value
from capsweep.tracking import store
from capsweep.tracking.store import KEY_TAG, MARK_TAG, NAME_TAG

_METRICS_WITH_TAGS = 800  # MLflow takes 1,000 values a call


class LoggedRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.client = client
        self.id = run.info.run_id
        self.status = run.info.status
        self.ended: int = run.info.end_time or 0  # in milliseconds
        self.metrics: dict[str, float] = dict(run.data.metrics)
        self.tags: dict[str, str] = dict(run.data.tags)
        self.deleted = run.info.lifecycle_stage == "deleted"
        self.artifacts = local_folder(run.info.artifact_uri)

    def log(
        self,
        metrics: Sequence[Metric] = (),
        tags: Mapping[str, str] = {},
        params: Mapping[str, str] = {},
    ) -> None:
        """Send these. An empty tag is deleted. No tag is set before all the metrics are there."""
        tags = {key: value for key, value in tags.items() if self.tags.get(key, "") != value}
        is_long = len(metrics) > _METRICS_WITH_TAGS
        if is_long:
            self.client.log_batch(self.id, metrics, synchronous=True)
        self.client.log_batch(
            self.id,
            [] if is_long else metrics,
            [Param(key, value) for key, value in params.items()],
            [RunTag(key, value) for key, value in tags.items() if value],
            synchronous=True,
        )
        for key, value in tags.items():
            if not value:
                self.client.delete_tag(self.id, key)
        for metric in metrics:
            self.metrics[metric.key] = metric.value
        self.tags |= tags

    def latest_metrics(self) -> list[Metric]:
        """Each metric's last point, with its step and time."""
        points = self.client.get_run(self.id).data.to_proto().metrics
        return [Metric.from_proto(point) for point in points]

    def changed_summaries(self, summaries: Mapping[str, float], measured_at: float) -> list[Metric]:
        """Points for those of the values that the run lacks. At step 0, MLflow draws a bar.

        MLflow shows the point with the highest step, then time, then value. So a value that
        replaces another takes its step, and is dated now.
        """
        changed = [key for key in summaries if self.metrics.get(key) != summaries[key]]
        steps = {}
        if self.metrics.keys() & changed:
            steps = {point.key: point.step for point in self.latest_metrics()}
        points = []
        for key in changed:
            moment = time.time() if key in steps else measured_at
            points.append(Metric(key, float(summaries[key]), int(1000 * moment), steps.get(key, 0)))
        return points

    def name_tags(self, label: str, mark: str, seed: int | None) -> dict[str, str]:
        """The tags that name the run. In a name that the user gave, only our mark is updated."""
        earlier_label = self.tags.get("config", label)
        earlier_mark = self.tags.get(MARK_TAG, "")
        tags = {"config": label, MARK_TAG: mark}
        if (earlier_label, earlier_mark) == (label, mark):
            return tags
        name = self.client.get_run(self.id).info.run_name  # it may have been renamed just now
        if name == run_name(earlier_label, earlier_mark, seed):
            tags[NAME_TAG] = run_name(label, mark, seed)
        elif earlier_mark and _bracketed(earlier_mark) in name:
            tags[NAME_TAG] = name.replace(_bracketed(earlier_mark), _bracketed(mark))
        return tags

    def set_status(self, status: str, ended: float | None = None) -> None:
        """A run that was resumed and has stopped again gets its later end."""
        milliseconds = int(1000 * (ended or 0))
        if status == self.status and (status == "RUNNING" or milliseconds <= self.ended):
            return
        if status == "RUNNING":
            self.client.update_run(self.id, status=status)
        else:
            self.client.set_terminated(self.id, status, milliseconds or None)
            self.ended = milliseconds
        self.status = status

    def restore(self) -> None:
        if self.deleted:
            self.client.restore_run(self.id)
            self.deleted = False

    def retire(self) -> None:
        """Make way for a new run with the same key. MLflow cannot take a number back."""
        self.log(tags={KEY_TAG: f"{self.tags[KEY_TAG]} (replaced)"})
        self.set_status("KILLED")
        self.client.delete_run(self.id)


def run_name(label: str, mark: str, seed: int | None) -> str:
    name = label if seed is None else f"{label} seed {seed}"
    return name + _bracketed(mark)


def as_params(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key: format_value(value) for key, value in settings.items()}


def local_folder(artifacts: str) -> Path | None:
    """The folder that an artifact URI names, if it is in the embedded store."""
    if store.own_server() or not artifacts.startswith("file:"):
        return None
    return Path(unquote(urlsplit(artifacts).path))


def _bracketed(mark: str) -> str:
    return f" ({mark})" if mark else ""
