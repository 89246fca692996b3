"""Which code a checkpoint or a study's folder may run. It names its code, and may be a stranger's.

The user has pointed to code that one of their studies has run on this machine. They have also
pointed to a module in the current folder or on Python's path that is just what trained the model,
unless it is an installed one, or came with the file.

The copy of the code in a study's folder is known by its content, and never by its place, where a
stranger's folder may lie tomorrow.
"""

import hashlib
import importlib.util
import json
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import platformdirs

from capsweep import user_code
from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.reads.copies import copy_holding, digest_of_copy
from capsweep.user_code import Sources

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def remember(used: Iterable[Sources]) -> None:
    """Note that the user's study names this code, with the folders in which it finds more."""
    folders = [name for name in user_code.added_folders() if copy_holding(Path(name)) is None]
    for sources in used:
        _write_note(sources.path, sources.root, folders)


def pass_on(original: Sources, root: Path) -> None:
    """A copy that has just been made in `root` is as good as its original."""
    if _note(original.path, original.root).exists():
        _write_note(original.path, root, [])


def _write_note(path: str, root: Path, folders: list[str]) -> None:
    with suppress(OSError):  # then a stored model needs to be pointed to it
        note = _note(path, root)
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, json.dumps(folders))


@contextmanager
def stored_code(
    file: Path,
    folders: Iterable[str],
    digests: Iterable[str],
    trust: bool,
    typed: Collection[str] = (),
) -> Iterator[None]:
    """Inside it, only code that the user has pointed to is imported; with `trust`, any is.

    `file` is a checkpoint or a study's folder. It says that its code lay in these `folders`, which
    may be relative to it, and had these `digests`. The user has `typed` these arguments, which may
    name code too.
    """
    stored = [str(file.resolve() / folder) for folder in folders]
    places = [str(Path.cwd()), *stored]
    if trust:
        present = [Path(folder) for folder in stored if Path(folder).is_dir()]
        if present and copy_holding(present[0]):  # it has moved, and may meet a namesake here
            places = [*stored, str(Path.cwd())]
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
        roots = self._roots(module.partition(".")[0])
        if not roots:
            return []  # importing it fails, with the usual advice
        is_typed = any(path in argument for argument in self.typed)
        for root in roots:
            with suppress(OSError, ValueError):
                noted = json.loads(_note(path, root).read_bytes())
                return [str(root), *(self._in_the_same_copy(root) or noted)]
            if (is_typed and not copy_holding(root)) or self._trained_it(module, only, root):
                return [str(root)]
        raise InputError(
            f"{self.file} names the {what} {path} in {roots[-1]}, which none of your studies has "
            "run here. Loading it would run that code. If you trust the file, add --trust (in "
            "Python, trust=True)"
        )

    def _in_the_same_copy(self, root: Path) -> list[str]:
        copy = copy_holding(root)
        return [name for name in self.folders if copy and copy_holding(Path(name)) == copy]

    def _roots(self, top: str) -> list[Path]:
        """The folders from which a top-level module or package could come. It is not imported."""
        if not top.isidentifier():
            raise InputError(f"{self.file} names {top!r}, which is no module")
        try:
            on_the_path = importlib.util.find_spec(top)
        except ValueError:  # a module that was made by hand
            return [_STANDARD_LIBRARY]
        if on_the_path:
            return [_root_of(on_the_path)]
        specs = [PathFinder.find_spec(top, [folder]) for folder in self.folders]
        return [_root_of(spec) for spec in specs if spec]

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


def _root_of(spec: ModuleSpec) -> Path:
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute().parent
    if spec.has_location and spec.origin:
        return Path(spec.origin).absolute().parent
    return _STANDARD_LIBRARY


def _note(path: str, root: Path) -> Path:
    place = str(root.resolve())
    copy = copy_holding(root)
    if copy is not None:
        place = f"{digest_of_copy(copy)}/{root.resolve().relative_to(copy)}"
    name = hashlib.sha256(f"{path} in {place}".encode(errors="replace")).hexdigest()[:32]
    return platformdirs.user_cache_path("capsweep") / "trusted" / name
