"""One run in MLflow. What it holds is remembered, so that only changes are sent."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from capsweep.formatting import format_value
from capsweep.tracking import private, store

KEY_TAG = "capsweep.key"  # the id of a record, or of its group
MARK_TAG = "capsweep.mark"  # what capsweep last put in brackets after the name
_NAME_TAG = "mlflow.runName"
_METRICS_WITH_TAGS = 800  # MLflow takes 1,000 values a call
_LONGEST_NUMBER, _DIGITS = 9, 3  # a column cuts a longer number off, and its exponent with it


class LoggedRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.client, self.id, self.status = client, run.info.run_id, run.info.status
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
        """An empty tag is deleted. No tag is set before all the metrics are there."""
        tags = {key: value for key, value in tags.items() if self.tags.get(key, "") != value}
        if is_long := len(metrics) > _METRICS_WITH_TAGS:
            self.client.log_batch(self.id, metrics, synchronous=True)
        self.client.log_batch(
            self.id,
            [] if is_long else metrics,
            [Param(key, value) for key, value in params.items()],
            [RunTag(key, value) for key, value in tags.items() if value],
            synchronous=True,
        )
        for key in (key for key, value in tags.items() if not value):
            self.client.delete_tag(self.id, key)
        self.metrics |= {metric.key: metric.value for metric in metrics}
        self.tags |= tags

    def latest_metrics(self) -> list[Metric]:
        """With their steps and times."""
        return list(map(Metric.from_proto, self.client.get_run(self.id).data.to_proto().metrics))

    def name_tags(self, label: str, mark: str, seed: int | None) -> dict[str, str]:
        """A name that the user gave stays. If it still has the earlier mark, that is updated."""
        earlier_label = self.tags.get("config", label)
        is_superseded = self.tags.get("stage") == "superseded"  # from before there were marks
        earlier_mark = self.tags.get(MARK_TAG, "superseded" * is_superseded)
        tags = {"config": label, MARK_TAG: mark}
        if (earlier_label, earlier_mark) == (label, mark):
            return tags
        name = self.client.get_run(self.id).info.run_name  # it may have been renamed just now
        if name == run_name(earlier_label, earlier_mark, seed):
            return tags | {_NAME_TAG: run_name(label, mark, seed)}
        if earlier_mark and _bracketed(earlier_mark) in name:
            return tags | {_NAME_TAG: name.replace(_bracketed(earlier_mark), _bracketed(mark))}
        return tags

    def set_status(self, status: str, ended: float | None = None) -> None:
        if status == self.status:
            return
        if status == "RUNNING":
            self.client.update_run(self.id, status=status)
        else:
            self.client.set_terminated(self.id, status, int(1000 * ended) if ended else None)
        self.status = status

    def retire(self) -> None:
        """Make way for a new run with the same key. MLflow cannot take a number back."""
        self.log(tags={KEY_TAG: f"{self.tags[KEY_TAG]} (replaced)"})
        self.set_status("KILLED")
        self.client.delete_run(self.id)


def run_name(label: str, mark: str, seed: int | None) -> str:
    return label + ("" if seed is None else f" seed {seed}") + _bracketed(mark)


def as_params(settings: Mapping[str, Any]) -> dict[str, str]:
    """A long number is rounded, and kept whole under `exact.<name>`."""
    params = {}
    for key, value in settings.items():
        params[key] = exact = format_value(value)
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, float) and len(str(item)) > _LONGEST_NUMBER for item in items):
            params |= {key: format_value(value, _DIGITS), store.EXACT + key: exact}
    return params


def local_folder(artifacts: str) -> Path | None:
    """Only artifacts in the embedded store are looked at."""
    is_embedded = store.own_server() is None and artifacts.startswith("file:")
    return private.local_path(artifacts) if is_embedded else None


def _bracketed(mark: str) -> str:
    return f" ({mark})" if mark else ""
