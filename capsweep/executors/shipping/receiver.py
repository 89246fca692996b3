"""The head's side of a shipment. It is a script, and runs before anything is installed.

The head lists the files that it was sent. Only those are ever deleted, and only while they are
as they arrived. So whatever a study wrote, wherever it wrote it, stays.
"""

import filecmp
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

CODE = "code"  # replaces whatever is in its place
NAMED = "named"  # by the study, as its images or its starting point
MENTIONED = "mentioned"  # by a user's model, which may as well write it as read it
ENVIRONMENT = ".cluster-env"
SURVEY = "survey.json"
ORDER = "order.json"
FILES = "files"
_LIST = ".cluster-files.json"


class Head:
    """`sent` has, for each file that is as it arrived, its stamp there and its stamp here."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sent: dict[str, list[str]] = {}
        self._is_own_study: dict[Path, bool] = {}
        for name, stamps in self._listed().items():
            if stamps[1] == _stamp(folder / name):
                self.sent[name] = stamps
        for name in list(filter(self.own_study, self.sent)):
            del self.sent[name]

    def own_study(self, name: str) -> Path | None:
        """The study's folder that holds a file, if the head has written there. It stays whole."""
        for folder in Path(name).parents[:-1]:
            if folder not in self._is_own_study:
                self._is_own_study[folder] = self._has_written_a_study(self.folder / folder)
            if self._is_own_study[folder]:
                return folder
        return None

    def install(self, incoming: Path) -> None:
        order = json.loads((incoming / ORDER).read_text())
        try:
            for name in order["gone"]:
                if name in self.sent:
                    self._remove(name)
            taken, kept = self._choose(incoming / FILES, order["files"])
            for name in taken:
                self._put(incoming / FILES, name)
                self.sent[name] = [order["files"][name]["stamp"], _stamp(self.folder / name)]
        finally:
            partial = self.folder / f"{_LIST}.partial"
            partial.write_text(json.dumps(self.sent))
            partial.replace(self.folder / _LIST)
        shutil.move(incoming / ENVIRONMENT, self.folder / ENVIRONMENT)
        for name in sorted(kept):
            print(f"The head has written its own {name}, so it uses that and not your copy")

    def _choose(self, files: Path, offered: dict[str, Any]) -> tuple[list[str], set[str]]:
        """The files to take, and the head's own that stay although they differ."""
        taken = []
        kept = set()
        for name, offer in offered.items():
            new = files / name
            old = self.folder / name
            study = self.own_study(name)
            if not os.path.lexists(new):  # the cluster file excludes it
                continue
            is_free = name in self.sent or offer["kind"] == CODE or not os.path.lexists(old)
            if is_free and not study and (old.is_symlink() or not old.is_dir()):
                taken.append(name)
            elif _is_the_same(new, old):
                continue
            elif study:
                kept.add(str(study))
            elif offer["kind"] == NAMED and new.lstat().st_mtime > old.lstat().st_mtime:
                sys.exit(
                    f"error: the head has a {name} of its own, which may be a result, and yours "
                    f"is newer. Rename yours, or move {old} away with ray exec"
                )
            else:
                kept.add(name)
        return taken, kept

    def _put(self, files: Path, name: str) -> None:
        for parent in reversed(Path(name).parents):
            if not (self.folder / parent).exists():
                (self.folder / parent).mkdir((files / parent).stat().st_mode)  # if private, too
        path = self.folder / name
        path.unlink(missing_ok=True)
        shutil.move(files / name, path)
        _remove_bytecode(path)

    def _remove(self, name: str) -> None:
        path = self.folder / name
        path.unlink()
        del self.sent[name]
        _remove_bytecode(path)
        with suppress(OSError):  # an empty folder could be imported, or be taken for a class
            for parent in Path(name).parents[:-1]:
                (self.folder / parent).rmdir()

    def _listed(self) -> dict[str, list[str]]:
        if (self.folder / _LIST).exists():
            return json.loads((self.folder / _LIST).read_text())
        if not (self.folder / ENVIRONMENT).exists():
            return {}
        # Without a list, the folder was last made a mirror of the checkout, but for `results`.
        mirrored = (self.folder / ENVIRONMENT).stat().st_mtime_ns
        listed = {}
        for name in self._names(self.folder):
            is_a_copy = (self.folder / name).lstat().st_ctime_ns <= mirrored
            if is_a_copy and Path(name).parts[0] not in ("results", ".venv", ENVIRONMENT):
                listed[name] = ["", _stamp(self.folder / name)]
        return listed

    def _has_written_a_study(self, folder: Path) -> bool:
        if not (folder / "state" / "manifest.json").exists():
            return False
        own = [name for name in self._names(folder) if name not in self.sent]
        return any(not name.endswith("/runs.cache") for name in own)  # reading writes that

    def _names(self, folder: Path) -> Iterator[str]:
        for path in folder.iterdir():
            if path.is_symlink() or not path.is_dir():
                yield path.relative_to(self.folder).as_posix()
            elif path.name not in (".venv", "__pycache__"):
                yield from self._names(path)


def _stamp(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return ""
    return f"{status.st_size}/{status.st_mtime_ns}"


def _is_the_same(new: Path, old: Path) -> bool:
    if new.is_symlink():
        return old.is_symlink() and new.readlink() == old.readlink()
    return old.is_file() and filecmp.cmp(new, old, shallow=False)


def _remove_bytecode(path: Path) -> None:
    """Python misses an edit of equal length within one second."""
    if path.suffix != ".py":
        return
    cache = path.parent / "__pycache__"
    with suppress(OSError):
        for compiled in list(cache.iterdir()):
            if compiled.name.startswith(f"{path.stem}."):
                compiled.unlink()
        cache.rmdir()


def carry_out(step: str, folder: Path, incoming: Path) -> None:
    import fcntl  # here, since Windows has none and the user's machine imports this module

    folder.mkdir(exist_ok=True)
    with (folder / f"{_LIST}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        head = Head(folder)
        if step == "survey":
            stamps = {name: stamps[0] for name, stamps in head.sent.items()}
            (incoming / SURVEY).write_text(json.dumps(stamps))
        else:
            head.install(incoming)


if __name__ == "__main__":
    carry_out(sys.argv[1], Path(sys.argv[2]), Path(__file__).parent)
