"""Finding what a study's folder has lost, so that it is rebuilt, trained or scored again."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.errors import InputError
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord, file_name
from capsweep.study.configs import is_same_source
from capsweep.study.loading import load_study
from capsweep.study.study import Variant
from capsweep.sweep.data_checks import initial_digests
from capsweep.tracking import store

if TYPE_CHECKING:
    from capsweep.sweep.run_log import RunLog


def manifest_from_the_study_file(folder: StudyFolder) -> Manifest:
    """In the oldest format, since the file does not say in which it was stored."""
    study = load_study(folder.path / "study.yaml")
    manifest = Manifest.of(study, starting_points=_starting_points).in_format_1()
    return Manifest.model_validate_json(manifest.model_dump_json())


def rebuild_manifest(folder: StudyFolder) -> None:
    """From `study.yaml`. The records tell their own data and code.

    Those of format 1 do not tell their code, so that is taken from their models where it can be.
    """
    manifest = manifest_from_the_study_file(folder)
    paths = (folder.state / "runs").glob("[!.]*.json")
    for run in folder.read_records(paths, curves=False, on_damaged=lambda _: None):
        if run.stage != "final" or (entry := manifest.variants.get(run.variant)) is None:
            continue
        entry.edition = run.edition
        saved = entry.sources and not run.inputs and read_checkpoint(folder.checkpoint(run))
        if saved and saved.source and not is_same_source(saved.source, run.config):
            entry.sources = dict.fromkeys(entry.sources, saved.source)
    logged = next(iter(folder.mlflow_ids().values()), "")  # its artifacts lie under the study's id
    for artifacts in (folder.path.parent / store.ARTIFACTS).glob("*/"):
        if logged and (artifacts / logged).is_dir():
            manifest.id = artifacts.name
    folder.set_file_aside(folder.state / "manifest.json")
    folder.save_manifest(manifest)


def _starting_points(variant: Variant) -> dict[str, str]:
    try:
        return initial_digests(variant)
    except InputError:  # the study that is about to run may not need them
        return {}


def set_orphans_aside(folder: StudyFolder, variants: Collection[str]) -> None:
    """Files whose record is lost. Once their variant changes, nothing says what they are of."""
    starts = tuple(f"{file_name(variant)}-" for variant in variants)
    for kind in ("checkpoints", "predictions", "pictures") if variants else ():
        for path in list((folder.state / kind).glob("[!.]*")):
            if path.name.startswith(starts) and not folder.has_record_for(path):
                folder.set_file_aside(path)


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
