"""Replacing an embedded MLflow store that is damaged or lost. All studies in a folder share it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from capsweep.errors import InputError
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store
from capsweep.tracking.attachments import TABLE_FILES, attach
from capsweep.tracking.mirror import mirrored
from capsweep.tracking.writer import Experiment


def heal_store(folder: StudyFolder, say: Callable[[str], None]) -> None:
    """Set a damaged database aside, and log the other studies to the new one.

    The caller holds the lock of `folder`, and logs that study itself.
    """
    out = folder.path.parent
    if store.own_server():
        return
    if aside := store.set_aside_if_damaged(out):
        say(f"{store.DATABASE} is damaged. It is now {aside}, and is rebuilt from the records")
    if (out / store.DATABASE).exists():
        return
    for other in _neighbours(folder):
        try:
            with other.locked():
                _log_again(other, say)
        except (InputError, OSError) as error:
            say(f"{other.path.name} returns to MLflow when it is next run ({error})")


def _neighbours(folder: StudyFolder) -> Iterator[StudyFolder]:
    """The other studies that have logged to this store. One that is running logs itself."""
    artifacts = folder.path.parent / store.ARTIFACTS
    seen = {folder.manifest().id}  # a copy of a folder has the same id
    for other in map(StudyFolder, sorted(folder.path.parent.iterdir())):
        with suppress(InputError, OSError):
            study = other.manifest().id
            if study not in seen and (artifacts / study).is_dir() and not other.is_running():
                seen.add(study)
                yield other


def _log_again(folder: StudyFolder, say: Callable[[str], None]) -> None:
    """A folder that was set aside gives its name to its experiment."""
    name, records = folder.path.name, folder.records()
    manifest = folder.manifest().model_copy(update={"name": name})
    study = (folder.path / "study.yaml").read_text("utf-8", errors="replace")
    say(f"Logging {name} to the new {store.DATABASE}")
    connect = partial(Experiment, folder, manifest, study, own_models=False)
    with mirrored("MLflow", connect, records, lambda _: None) as mirror:
        pass
    folder.save_mlflow_ids(mirror.ids)
    files = [path for file in TABLE_FILES if (path := folder.path / file).is_file()]
    if not mirror.caught_up or (records and attach(folder, records, files)):
        say(f"MLflow has only a part of {name}. Running that study again brings it up to date")
