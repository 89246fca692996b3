"""Mending an embedded MLflow store that is damaged, lost or behind. A folder's studies share it."""

from collections.abc import Iterator
from functools import partial

from mlflow import MlflowClient

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store, writer
from capsweep.tracking.attachments import TABLE_FILES, attach
from capsweep.tracking.mirror import mirrored
from capsweep.tracking.naming import find
from capsweep.tracking.receipt import digest_of_records


def heal_store(folder: StudyFolder) -> None:
    """Set a damaged database aside, and log the other studies to the new one.

    The caller holds the lock of `folder`, and logs that study itself.
    """
    out = folder.path.parent
    if store.own_server():
        return
    aside = store.set_aside_if_damaged(out)
    if aside:
        say(f"{store.DATABASE} is damaged. It is now {aside}, and is rebuilt from the records")
    if (out / store.DATABASE).exists():
        return
    for other in _neighbours(folder):
        try:
            with other.locked():
                log_again(other)
        except (InputError, OSError) as error:
            say(f"{other.path.name} returns to MLflow when it is next run ({error})")


def _neighbours(folder: StudyFolder) -> Iterator[StudyFolder]:
    """The other studies that have logged to this store. One that is running logs itself."""
    artifacts = folder.path.parent / store.ARTIFACTS
    seen = {folder.manifest().id}  # a copy of a folder has the same id
    for path in sorted(folder.path.parent.iterdir()):
        other = StudyFolder(path)
        try:
            study = other.manifest().id
            if study in seen or not (artifacts / study).is_dir() or other.is_running():
                continue
        except (InputError, OSError):  # it is no study's folder
            continue
        seen.add(study)
        yield other


def is_behind(folder: StudyFolder) -> bool:
    """Whether the store lacks the study as it now is. One that the user has deleted stays so."""
    out = folder.path.parent
    if not (out / store.DATABASE).exists():
        return True
    experiment = find(MlflowClient(store.embedded_uri(out)), folder.manifest())
    if experiment is None:
        return True
    if experiment.lifecycle_stage == "deleted":
        return False
    digest = digest_of_records(folder.records(curves=False))
    return experiment.tags.get(store.LOGGED_TAG) != digest


def log_again(folder: StudyFolder) -> bool:
    """Log a study under its folder's name, which has a date if it was set aside.

    Returns whether MLflow has all of it.
    """
    name = folder.path.name
    records = folder.records()
    manifest = folder.manifest().model_copy(update={"name": name})
    study = (folder.path / "study.yaml").read_text("utf-8", errors="replace")
    say(f"Logging {name} to {store.DATABASE}")
    connect = partial(writer.Experiment, folder, manifest, study, own_models=False)
    with mirrored("MLflow", connect, records, warn=False) as mirror:
        pass
    folder.save_mlflow_ids(mirror.ids)
    files = [folder.path / file for file in TABLE_FILES if (folder.path / file).is_file()]
    has_its_table = records and all(record.status != "running" for record in records)
    if not mirror.caught_up or (has_its_table and attach(folder, records, files)):
        say(f"MLflow has only a part of {name}. Running that study again brings it up to date")
        return False
    return True
