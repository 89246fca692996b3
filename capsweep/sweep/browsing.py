"""`capsweep ui`: MLflow is a view of the studies' folders, so it first catches up with them."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.executors.library_logs import logging_to
from capsweep.messages import say
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store
from capsweep.tracking.ui import serve_ui


def browse(path: Path, port: int) -> None:
    """`path` is a study's folder, or a folder of them."""
    with ExitStack() as stack:
        folder = StudyFolder(path)
        if folder.exists() and _needs_a_copy(folder):
            say(f"{path} is read-only, so what you add in MLflow lasts until this command ends")
            folder = _copy_of(folder, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        out = folder.path.parent if folder.exists() else path
        if store.own_server() is None:
            catch_up(out, [folder] if folder.exists() else _studies_in(out))
        serve_ui(out, port)


def catch_up(out: Path, folders: list[StudyFolder]) -> None:
    """Log what the store in `out` lacks of these studies. None of a user's code is imported."""
    store.check_is_sound(out)
    for folder in folders:
        if folder.is_running():  # it logs itself
            continue
        try:
            with environment(store.quiet_environment()):
                _catch_up_with(folder)
        except Exception as error:  # whatever a folder or a database can raise
            say(f"Warning: MLflow may be behind {folder.path.name} ({store.cause(error)})")


def _catch_up_with(folder: StudyFolder) -> None:
    # These are imported after MLflow is made quiet.
    from capsweep.tracking.rebuilding import heal_store, is_behind, log_again

    if not is_behind(folder):
        return
    from capsweep.report.conclusion import conclude

    with folder.locked(), logging_to(folder.path.parent / store.UI_LOG, printing_too=False):
        heal_store(folder)
        if log_again(folder):
            conclude(folder, folder.manifest(), folder.records(), logged=True)


def _studies_in(out: Path) -> list[StudyFolder]:
    """Copies of a folder are one study to MLflow. The one with its name stands for it."""
    by_id: dict[str, StudyFolder] = {}
    for path in sorted(out.glob("[!.]*/")):
        folder = StudyFolder(path)
        try:
            manifest = folder.manifest()
        except (InputError, OSError):  # it is no study's folder
            continue
        if manifest.id not in by_id or path.name == manifest.name:
            by_id[manifest.id] = folder
    return list(by_id.values())


def _needs_a_copy(folder: StudyFolder) -> bool:
    out = folder.path.parent
    if store.own_server() or (out / store.DATABASE).exists():
        return False
    return not (os.access(out, os.W_OK) and os.access(folder.state, os.W_OK))


def _copy_of(folder: StudyFolder, out: Path) -> StudyFolder:
    copy = out / folder.path.name
    shutil.copytree(folder.path, copy, symlinks=True, copy_function=shutil.copyfile)
    for inner, _, _ in os.walk(copy):
        Path(inner).chmod(0o700)
    return StudyFolder(copy)
