"""Which code a checkpoint or a study's folder may run. It names its code, and may be a stranger's.

The user has pointed to code that one of their studies has run on this machine. They have also
pointed to a module in the current folder or on Python's path that is just what trained the model,
unless it is an installed one, or came with the file.
"""

import hashlib
import importlib.util
import json
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

import platformdirs

from capsweep import user_code
from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.user_code import Sources

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def remember(used: Iterable[Sources]) -> None:
    """Note that the user's study names this code, with the folders in which it finds more."""
    for sources in used:
        note = _note(sources.path, sources.root)
        with suppress(OSError):  # then a stored model needs to be pointed to it
            note.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(note, json.dumps(user_code.added_folders()))


@contextmanager
def stored_code(
    file: Path,
    folders: Iterable[str],
    digests: Iterable[str],
    trust: bool,
    typed: Collection[str] = (),
) -> Iterator[None]:
    """Inside it, only code that the user has pointed to is imported; with `trust`, any is.

    `file` is a checkpoint or a study's folder. It says that its code lay in these `folders`, and
    had these `digests`. The user has `typed` these arguments, which may name code too.
    """
    places = [str(Path.cwd()), *folders]
    if trust:
        user_code.look_in(places)
        yield
        return
    with user_code.guarded(_Guard(file, places, "".join(digests), typed)):
        yield


@dataclass
class _Guard:
    file: Path
    folders: list[str]
    digests: str
    typed: Collection[str]

    def __call__(self, path: str, what: str, only: str) -> list[str]:
        """The folders to import `path` from. Raises `InputError`."""
        module = path.partition(":")[0]
        root = self._root(module.partition(".")[0])
        if root is None:
            return []  # importing it fails, with the usual advice
        with suppress(OSError, ValueError):
            return [str(root), *json.loads(_note(path, root).read_bytes())]
        if any(path in argument for argument in self.typed) or self._trained_it(module, only, root):
            return [str(root)]
        raise InputError(
            f"{self.file} names the {what} {path} in {root}, which none of your studies has run "
            "here. Loading it would run that code. If you trust the file, add --trust (in Python, "
            "trust=True)"
        )

    def _root(self, top: str) -> Path | None:
        """The folder that holds a top-level module or package, which is not imported."""
        if not top.isidentifier():
            raise InputError(f"{self.file} names {top!r}, which is no module")
        try:
            spec = importlib.util.find_spec(top) or PathFinder.find_spec(top, self.folders)
        except ValueError:  # a module that was made by hand
            return _STANDARD_LIBRARY
        if spec is None:
            return None
        if spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations))).absolute().parent
        if spec.has_location and spec.origin:
            return Path(spec.origin).absolute().parent
        return _STANDARD_LIBRARY

    def _trained_it(self, module: str, only: str, root: Path) -> bool:
        real, file = root.resolve(), self.file.resolve()
        came_with_it = real.is_relative_to(file) or (file.is_file() and real == file.parent)
        is_installed = user_code.is_installed(real) or real.is_relative_to(_STANDARD_LIBRARY)
        is_at_hand = real == Path.cwd().resolve() or user_code.is_on_the_path(real)
        if came_with_it or is_installed or not is_at_hand or module.startswith("capsweep"):
            return False
        try:
            sources = user_code.sources_on_disk(module, only, root)
        except (OSError, ValueError, SyntaxError):
            return False
        return sources.digest in self.digests or sources.file_digest in self.digests


def _note(path: str, root: Path) -> Path:
    name = hashlib.sha256(f"{path} in {root.resolve()}".encode(errors="replace")).hexdigest()[:32]
    return platformdirs.user_cache_path("capsweep") / "trusted" / name
