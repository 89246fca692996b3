"""Copying a study's folder, which may be running, and putting the copy in its place."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.records.folder import StudyFolder

_MOST_PASSES = 5
_FETCHED = "fetched"  # in `state/`; the copy has not been run or scored since this was written


def copy_study(source: Path, copy: Path, link: bool = False) -> None:
    """A running study replaces whole files, so those that changed meanwhile are taken again.

    With `link`, files are hard links where they can be.
    """
    held: dict[Path, tuple[int, int]] = {}
    for _ in range(_MOST_PASSES):
        present = _stamps(source)
        if present == held:
            return
        for name in held.keys() - present.keys():
            (copy / name).unlink(missing_ok=True)
        for name in present:
            if held.get(name) != present[name]:
                with suppress(FileNotFoundError):
                    _copy_file(source / name, copy / name, link)
        held = present


@contextmanager
def arriving(target: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then becomes `target`. What was there is never lost."""
    folder = StudyFolder(target)
    with folder.locked():
        if not folder.exists() and not folder.has_lost_its_manifest():
            _check_is_free(folder)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=target.parent) as temporary:
            copy = Path(temporary, "study")
            copy.mkdir()
            yield copy
            StudyFolder(copy).manifest()
            (copy / "state" / _FETCHED).touch()
            if _is_an_untouched_copy(folder, StudyFolder(copy)):
                target.rename(Path(temporary, "earlier"))
            elif target.exists() and any(target.iterdir()):
                say(f"What was in {target} is now in {folder.set_aside()}")
            copy.replace(target)


def _check_is_free(folder: StudyFolder) -> None:
    try:
        folder.check_is_free()
    except InputError:
        raise InputError(
            f"{folder.path} exists, and is not a study's folder. Choose another --out"
        ) from None


def _is_an_untouched_copy(earlier: StudyFolder, later: StudyFolder) -> bool:
    """Whether `earlier` was fetched from the same study, and holds nothing that was made here."""
    try:
        fetched = (earlier.state / _FETCHED).stat().st_mtime_ns
        is_the_same = earlier.manifest().id == later.manifest().id
    except (OSError, InputError):
        return False
    for path in earlier.path.rglob("*"):
        is_a_cache = path.name == "runs.cache"  # reading writes that
        if path.is_file() and not is_a_cache and path.stat().st_ctime_ns > fetched:
            return False
    return is_the_same


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    stamps = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            if not name.endswith(".partial") and path.parent.name != "__pycache__":
                with suppress(FileNotFoundError):
                    found = path.stat()
                    stamps[path.relative_to(folder)] = (found.st_size, found.st_mtime_ns)
    return stamps


def _copy_file(source: Path, copy: Path, link: bool) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    if link and source.suffix == ".safetensors":  # these are replaced, and never appended to
        with suppress(OSError):
            copy.hardlink_to(source)
            return
    shutil.copy2(source, copy)
