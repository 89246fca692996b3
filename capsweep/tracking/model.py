"""Final models in MLflow, in its `python_function` flavour, which holds no pickle."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric

from capsweep.models import catalog
from capsweep.provenance import requirement
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.record import RunRecord
from capsweep.tracking.run import KEY_TAG, LoggedRun, as_params, local_folder

_ARTIFACT = "model"  # also the tag of a run that has it
_ID_TAG = "model_id"


class LoggedModels:
    """Each final run's model is under Models, and also among the run's own artifacts."""

    def __init__(
        self, client: MlflowClient, experiment: str, folder: StudyFolder, own_models: bool
    ) -> None:
        self.client, self.experiment = client, experiment
        self.folder, self.own_models = folder, own_models
        self.by_run = {m.source_run_id: m for m in self._search() if KEY_TAG in m.tags}

    def write(self, run: LoggedRun, record: RunRecord) -> None:
        """A model that the user deleted stays deleted."""
        if record.status == "done" and not record.of_search and self._can_log(record):
            is_new = _ID_TAG not in run.tags
            if is_new and run.id not in self.by_run:
                self.by_run[run.id] = self._create(run, record)
            model, checkpoint = self.by_run.get(run.id), self.folder.checkpoint(record)
            copies = [run.artifacts and run.artifacts / _ARTIFACT]
            copies += [local_folder(model.artifact_location)] if model else []
            if is_new or any(copy and _differs(copy, checkpoint) for copy in copies):
                self._upload(run, model, record)
            if model:
                self._link_metrics(run, model, record)
        self.set_stage(run, record.stage)

    def set_stage(self, run: LoggedRun, stage: str) -> None:
        if (model := self.by_run.get(run.id)) and model.tags.get("stage") != stage:
            self.client.set_logged_model_tags(model.model_id, {"stage": stage})
            model.tags["stage"] = stage

    def _search(self) -> Iterator[LoggedModel]:
        token = None
        while True:
            page = self.client.search_logged_models([self.experiment], page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _can_log(self, record: RunRecord) -> bool:
        name, stem = record.config.model["name"], str(record.config.model.get("stem"))
        is_own = name not in catalog.MODELS or (":" in stem and not stem.startswith("timm:"))
        return (self.own_models or not is_own) and self.folder.checkpoint(record).exists()

    def _create(self, run: LoggedRun, record: RunRecord) -> LoggedModel:
        variant = re.sub(r"""[/:.%"']""", "_", record.variant)  # MLflow refuses these
        trial = "" if record.trial is None else f" trial {record.trial}"
        return self.client.create_logged_model(
            self.experiment,
            f"{variant[:200]}{trial} seed {record.seed}",
            run.id,
            tags={KEY_TAG: record.id, "variant": record.variant, "stage": record.stage},
            params=as_params(record.config.in_effect() | record.used() | {"seed": record.seed}),
        )

    def _upload(self, run: LoggedRun, model: LoggedModel | None, record: RunRecord) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            copy, saved = Path(scratch, "model.safetensors"), Path(scratch, _ARTIFACT)
            shutil.copyfile(self.folder.checkpoint(record), copy)
            save_pyfunc(copy, record.config.model, saved)
            self.client.log_artifacts(run.id, str(saved), _ARTIFACT)
            if model:
                self.client.log_model_artifacts(model.model_id, str(saved))
        if model and _ID_TAG not in run.tags:
            self.client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
            self.client.log_outputs(run.id, [LoggedModelOutput(model.model_id, 0)])
            run.log(tags={_ARTIFACT: _ARTIFACT, _ID_TAG: model.model_id})

    def _link_metrics(self, run: LoggedRun, model: LoggedModel, record: RunRecord) -> None:
        """A model's metric is its run's too. The very same point is sent, so that is kept once."""
        linked = {(metric.key, metric.value) for metric in model.metrics or []}
        new = (record.metrics().items() & run.metrics.items()) - linked
        if new:
            metrics = [
                Metric(m.key, m.value, m.timestamp, m.step, model.model_id)
                for m in run.latest_metrics()
                if (m.key, m.value) in new
            ]
            run.log(metrics)
            model.metrics = [*(model.metrics or []), *metrics]


def _differs(model: Path, checkpoint: Path) -> bool:
    copy = model / "data" / "model.safetensors"
    if not copy.exists() or not (model / "MLmodel").exists():
        return True
    return copy.read_bytes() != checkpoint.read_bytes() and bool(read_checkpoint(checkpoint))


def save_pyfunc(checkpoint: Path, model: Mapping[str, Any] | str, folder: Path) -> None:
    """`model` is a config's, or only its name. A user's model or stem takes its source along."""
    own = catalog.own_sources({"name": model} if isinstance(model, str) else model)
    modules = dict.fromkeys(str(path) for sources in own.values() for path in sources.modules)
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="capsweep.records.pyfunc",
        data_path=str(checkpoint),
        code_paths=list(modules) or None,
        pip_requirements=[requirement()],
    )
