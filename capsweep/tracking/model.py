"""Final models in MLflow, in its `python_function` flavour, which holds no pickle."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric

from capsweep.models import catalog
from capsweep.models.settings import TIMM
from capsweep.provenance import requirement
from capsweep.records.code_copy import copied_modules
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.tracking import private, store
from capsweep.tracking.run import LoggedRun, as_params, local_folder
from capsweep.tracking.store import KEY_TAG

_ARTIFACT = "model"  # also the tag of a run that has it
_ID_TAG = "model_id"
_OLD = "(superseded) "  # it goes first, since a column cuts a name off


class LoggedModels:
    """Each final run's model is under Models, and also among the run's own artifacts."""

    def __init__(
        self,
        client: MlflowClient,
        experiment: str,
        folder: StudyFolder,
        manifest: Manifest,
        own_models: bool,
    ) -> None:
        self.client = client
        self.experiment = experiment
        self.folder = folder
        self.own_models = own_models
        self.model_folders = manifest.model_folders
        self.by_run = {m.source_run_id: m for m in self._search() if KEY_TAG in m.tags}

    def write(self, run: LoggedRun, record: RunRecord) -> None:
        """Log a finished final run's model, or repair it. One that the user deleted stays so."""
        if record.status == "done" and not record.of_search and self._can_log(record):
            is_new = _ID_TAG not in run.tags
            if is_new and run.id not in self.by_run:
                self.by_run[run.id] = self._create(run, record)
            model = self.by_run.get(run.id)
            if is_new or self._has_a_bad_copy(run, model, record):
                self._upload(run, model, record)
            if model:
                self._link_metrics(run, model, record)
        self.set_stage(run, record.stage)

    def set_stage(self, run: LoggedRun, stage: str) -> None:
        model = self.by_run.get(run.id)
        if model is None:
            return
        if model.tags.get("stage") != stage:
            self.client.set_logged_model_tags(model.model_id, {"stage": stage})
            model.tags["stage"] = stage
        name = model.name.removeprefix(_OLD)
        if stage != "final":
            name = _OLD + name
        if name != model.name and store.own_server() is None:
            store.rename_model(self.folder.path.parent, model.model_id, name)
            model.name = name

    def _search(self) -> Iterator[LoggedModel]:
        token = None
        while True:
            page = self.client.search_logged_models([self.experiment], page_token=token)
            yield from page
            token = page.token
            if not token:
                return

    def _can_log(self, record: RunRecord) -> bool:
        if _own_modules(record) and not (self.own_models or self._has_its_code(record)):
            return False
        return self.folder.checkpoint(record).exists()

    def _has_its_code(self, record: RunRecord) -> bool:
        """Whether the study's folder has a copy of the user's code that trained it."""
        modules = copied_modules(self.folder.path, self.model_folders)
        copied = {path.name.removesuffix(".py") for path in modules}
        return record.stage == "final" and _own_modules(record) <= copied

    def _has_a_bad_copy(self, run: LoggedRun, model: LoggedModel | None, record: RunRecord) -> bool:
        """Whether a copy in the embedded store is missing, or differs from the checkpoint."""
        checkpoint = self.folder.checkpoint(record)
        if run.artifacts and _differs(run.artifacts / _ARTIFACT, checkpoint):
            return True
        copy = local_folder(model.artifact_location) if model else None
        return copy is not None and _differs(copy, checkpoint)

    def _create(self, run: LoggedRun, record: RunRecord) -> LoggedModel:
        variant = re.sub(r"""[/:.%"']""", "_", record.variant)  # MLflow refuses these
        trial = "" if record.trial is None else f" trial {record.trial}"
        revision = f" version {record.revision + 1}" if record.revision else ""
        return self.client.create_logged_model(
            self.experiment,
            f"{variant[:200]}{trial}{revision} seed {record.seed}",
            run.id,
            tags={KEY_TAG: record.id, "variant": record.variant, "stage": record.stage},
            params=as_params(record.config.in_effect() | record.used() | {"seed": record.seed}),
        )

    def _upload(self, run: LoggedRun, model: LoggedModel | None, record: RunRecord) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "model.safetensors")
            saved = Path(scratch, _ARTIFACT)
            shutil.copyfile(self.folder.checkpoint(record), copy)
            save_pyfunc(copy, record.config.model, saved, self._code_for(record))
            self.client.log_artifacts(run.id, str(saved), _ARTIFACT)
            if model:
                self.client.log_model_artifacts(model.model_id, str(saved))
        if model and _ID_TAG not in run.tags:
            self.client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)
            self.client.log_outputs(run.id, [LoggedModelOutput(model.model_id, 0)])
            run.log(tags={_ARTIFACT: _ARTIFACT, _ID_TAG: model.model_id})

    def _code_for(self, record: RunRecord) -> list[Path]:
        if not _own_modules(record):
            return []
        if self._has_its_code(record):
            return copied_modules(self.folder.path, self.model_folders)
        return _modules_of(record.config.model)

    def _link_metrics(self, run: LoggedRun, model: LoggedModel, record: RunRecord) -> None:
        """Give the model its run's metrics. The very same points are sent, so each is kept once."""
        linked = model.metrics or []
        wanted = record.metrics().items() & run.metrics.items()
        new = wanted - {(metric.key, metric.value) for metric in linked}
        if not new:
            return
        metrics = []
        for point in run.latest_metrics():
            if (point.key, point.value) in new:
                copy = Metric(point.key, point.value, point.timestamp, point.step, model.model_id)
                metrics.append(copy)
        run.log(metrics)
        model.metrics = [*linked, *metrics]


def _differs(model: Path, checkpoint: Path) -> bool:
    copy = model / "data" / "model.safetensors"
    if not copy.exists() or not (model / "MLmodel").exists():
        return True
    return copy.read_bytes() != checkpoint.read_bytes() and bool(read_checkpoint(checkpoint))


def _own_modules(record: RunRecord) -> set[str]:
    """The top-level modules of a user's own model and stem. They are not imported."""
    modules = set()
    for path in (record.config.model["name"], str(record.config.model.get("stem"))):
        if ":" in path and not path.startswith(TIMM):
            modules.add(re.split("[.:]", path)[0])
    return modules


def _modules_of(model: Mapping[str, Any]) -> list[Path]:
    """The files and packages of the user's code in a config's `model` section. It imports them."""
    modules: list[Path] = []
    for sources in catalog.own_sources(model).values():
        modules += sources.modules
    return list(dict.fromkeys(modules))


def save_pyfunc(
    checkpoint: Path, model: Mapping[str, Any], folder: Path, code: Sequence[Path] = ()
) -> None:
    """Save a checkpoint as an MLflow model, with the `code` of a user's own model or stem."""
    requirements = [requirement()]
    if any(str(model.get(key)).startswith(TIMM) for key in ("name", "stem")):
        requirements.append("timm")
    with private.requirements_unchecked():
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module="capsweep.records.pyfunc",
            data_path=str(checkpoint),
            code_paths=list(map(str, code)) or None,
            pip_requirements=requirements,
        )


def load_pyfunc(folder: Path) -> Any:
    """A saved model, as a user of MLflow gets it."""
    return mlflow.pyfunc.load_model(str(folder))
