"""Finding what a study's folder has lost, so that it is rebuilt, trained or scored again."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.data.splits import Splits
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.mlflow import store
from capsweep.records.record import RunRecord
from capsweep.study.loading import load_study
from capsweep.study.study import Study
from capsweep.sweep.data_checks import initial_digests

if TYPE_CHECKING:
    from capsweep.sweep.run_log import RunLog


def rebuild_manifest(folder: StudyFolder, study: Study, data: Mapping[str, Splits]) -> None:
    """Make the checks that the manifest served from `study.yaml`, the records and the models."""
    manifest, conflicts = Manifest.of(study, data, initial_digests), {}
    earlier = Manifest.of(load_study(folder.path / "study.yaml"))
    folder.refuse(list(earlier.conflicts(Manifest.of(study))))
    variants = {variant.name: variant for variant in study.variants}
    for path in (folder.state / "runs").glob("[!.]*.json"):
        try:
            run = RunRecord.model_validate_json(path.read_bytes())
        except ValueError:
            continue
        config = variants[run.variant].config(run.chosen) if run.variant in variants else None
        if config is None:
            continue
        if run.data != data[config.data.split_key].fingerprint(config.data):
            conflicts["the images or their labels have changed"] = True
        if (saved := read_checkpoint(folder.checkpoint(run))) and saved.source:
            from capsweep.study.configs import source_digest

            if saved.source != source_digest(config):
                conflicts[f"the source of the model {config.model['name']} has changed"] = True
    folder.refuse(list(conflicts))
    logged = next(iter(folder.mlflow_ids().values()), "")  # its artifacts lie under the study's id
    for artifacts in (folder.path.parent / store.ARTIFACTS).glob("*/"):
        if logged and (artifacts / logged).is_dir():
            manifest.id = artifacts.name
    folder.set_file_aside(folder.state / "manifest.json")
    folder.save_manifest(manifest)


def sound_records(folder: StudyFolder, say: Callable[[str], None]) -> list[RunRecord]:
    """The folder's records. A damaged one is set aside, so that its run is made again."""

    def set_aside(path: Path) -> None:
        folder.set_file_aside(path)
        say(f"The record {path.name} is damaged. It is now in state/damaged, and is made again")

    return folder.records(on_damaged=set_aside) if folder.exists() else []


def reopen_if_incomplete(run_log: "RunLog", run: RunRecord) -> None:
    """Mark a finished final run as running if its model or its predictions cannot be read.

    Its record on disk stays as it is until the work starts.
    """
    if run.stage == "search" and run.status != "running":
        run_log.folder.checkpoint(run).unlink(missing_ok=True)  # a kill can leave one behind
    if run.stage != "final" or run.status != "done" or (run.scores and not run_log.test):
        return
    folder, name = run_log.folder, f"{run.label} seed {run.seed}"
    saved = read_checkpoint(folder.checkpoint(run))
    if saved is None or len(saved.history) != len(run.history):
        run_log.view.say(f"The model of {name} is missing or damaged, so it is trained again")
        folder.set_file_aside(folder.checkpoint(run))
        for stale in folder.predictions(run).values():
            stale.unlink()
        run.status = "running"
    elif any(lost_predictions(folder, run, run_log.data[run.config.data.split_key].test_digests)):
        run_log.view.say(f"Predictions of {name} are missing or damaged, so it is scored again")
        run.status = "running"


def lost_predictions(folder: StudyFolder, run: RunRecord, sets: Collection[str]) -> Iterator[str]:
    """Those of `sets` that the run was scored on, but whose predictions cannot be read."""
    import pyarrow.parquet

    files = folder.predictions(run)
    for name in filter(run.tested.__contains__, sets):
        with_outliers = name == "test" and "test_auroc" in run.scores
        try:
            for stem in [name, "ood"] if with_outliers else [name]:
                with pyarrow.parquet.ParquetFile(files[stem]) as file:
                    file.read(use_threads=False)
        except (KeyError, OSError, ValueError, pyarrow.ArrowException):
            yield name


def catch_up(run_log: "RunLog", run: RunRecord) -> None:
    """A checkpoint is written before its record, so it may be an epoch ahead."""
    saved = read_checkpoint(run_log.folder.checkpoint(run))
    if saved and len(saved.history) > len(run.history):
        run.history, run.params = saved.history, run.params or run_log.params_of(run.config)
        run_log.save(run)
