"""A user's own models, stems and data sets: importing them, and the files that they are made of."""

import ast
import functools
import hashlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeVar

from capsweep import reads
from capsweep.code_digest import digest_of_trees, imported_names, needed_for
from capsweep.errors import InputError
from capsweep.reads import closure
from capsweep.reads.files import is_the_users

_Found = TypeVar("_Found")
_imported: set[str] = set()  # import paths
# From an import path, what it names, and `find_sources`'s `only`, to folders; or it raises.
Guard = Callable[[str, str, str], list[str]]
_guards: list[Guard] = []
_afresh = ContextVar("afresh", default=False)
_added: list[str] = []  # to Python's path
_cache_clearers: list[Callable[[], None]] = []


@dataclass(frozen=True)
class Sources:
    """`modules` are the top-level files and packages that workers need, all inside `root`.

    `digest` leaves out comments, docstrings and formatting, and `file_digest` is of every byte. A
    checkpoint may have either. `reads.py` finds the files that the code reads besides these.
    """

    path: str  # the import path that named them
    root: Path
    modules: tuple[Path, ...]
    files: tuple[Path, ...]
    digest: str
    file_digest: str


def is_installed(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages")


def look_in(folders: Iterable[Path | str]) -> None:
    """Let imports find modules in these folders, after everything that is installed.

    While a guard is up, only the guard chooses folders.
    """
    if not _guards:
        _add(map(str, folders))


def _add(folders: Iterable[str]) -> None:
    """They go before the folders of earlier studies, which may hold modules of the same names."""
    new = [name for name in dict.fromkeys(folders) if name not in sys.path or name in _added]
    earlier = [name for name in added_folders() if name not in new]
    sys.path[:] = [name for name in sys.path if name not in _added] + new + earlier
    _added[:] = new + earlier


def added_folders() -> list[str]:
    return [name for name in dict.fromkeys(_added) if name in sys.path]


def is_on_the_path(folder: Path) -> bool:
    """As the user set Python's path."""
    return any(Path(name).resolve() == folder for name in sys.path if name not in _added)


@contextmanager
def guarded(guard: Guard) -> Iterator[None]:
    """Inside it, in any thread, `import_own` first asks the guard for the folders to look in."""
    _guards.append(guard)
    try:
        yield
    finally:
        _guards.remove(guard)


def sources_on_disk(module: str, only: str, root: Path) -> Sources:
    """Of a module under `root`, without importing it."""

    def file_of(name: str) -> Path | None:
        stem = root.joinpath(*name.split("."))
        for file in (stem / "__init__.py", Path(f"{stem}.py")):
            if file.is_file():
                return file
        return None

    return find_sources(module, only, file_of)


def find_sources(path: str, only: str, file_of: Callable[[str], Path | None]) -> Sources:
    """A module, and what it imports from the same folder, directly or not.

    With `only`, a name in the module, `digest` leaves out the definitions that it does not need.
    """
    module = path.partition(":")[0]
    start = file_of(module)
    if start is None:
        raise ValueError(f"{module} has no source file that workers could import")
    depth = module.count(".") + (1 if start.stem == "__init__" else 0)
    root = start.parents[depth]
    files = _files_under(root, module, file_of)

    contents = {name: files[name].read_bytes() for name in sorted(files)}
    trees = {name: ast.parse(content) for name, content in contents.items()}
    if only and module in trees:
        trees[module] = needed_for(only, trees[module])
    file_digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:12]
    tops = {root / file.relative_to(root).parts[0] for file in files.values()}
    return Sources(
        path=path,
        root=root,
        modules=tuple(sorted(tops)),
        files=tuple(files.values()),
        digest=digest_of_trees(trees.values()),
        file_digest=file_digest,
    )


def _files_under(root: Path, module: str, file_of: Callable[[str], Path | None]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        file = file_of(name)
        if name in files or file is None or top == "capsweep":
            continue
        if is_installed(root) and top != module.partition(".")[0]:
            continue
        if file.is_relative_to(root / top) or file == root / f"{top}.py":
            files[name] = file
            parent = name.rpartition(".")[0]
            package = name if file.stem == "__init__" else parent
            waiting.append(parent)
            waiting += imported_names(ast.parse(file.read_bytes()), package)
    return files


def cached_until_edited(function: Callable[[str], _Found]) -> Callable[[str], _Found]:
    """For what is worked out from a user's code. `forget_edited` empties the cache."""
    cached = functools.cache(function)
    _cache_clearers.append(cached.cache_clear)
    return cached


@contextmanager
def importing_afresh() -> Iterator[None]:
    """Inside it, a module that the caller imported first is imported again if it may be stale."""
    token = _afresh.set(True)
    try:
        yield
    finally:
        _afresh.reset(token)


def forget_edited() -> None:
    """Have a user's modules imported again if they are not what a new process would get.

    In a notebook, workers would otherwise train the new code under the old code's digest.
    """
    _forget([owner for owner in _imported if _is_outdated(owner)])


def _is_outdated(owner: str) -> bool:
    files = closure.files_of(owner)
    if any(map(closure.has_changed, files)) or _lies_elsewhere_now(owner):
        return True
    return _afresh.get() and closure.may_have_changed_unseen(owner)


def _lies_elsewhere_now(owner: str) -> bool:
    """As after a change to another project's folder."""
    module = owner.partition(":")[0]
    loaded = _file(module)
    spec = PathFinder.find_spec(module.partition(".")[0])
    if loaded is None or spec is None:
        return False
    places = list(spec.submodule_search_locations or [spec.origin or ""])
    return not any(loaded.resolve().is_relative_to(Path(place).resolve()) for place in places)


def _forget(owners: list[str]) -> None:
    if not owners:
        return
    files: set[str] = set()
    for owner in owners:
        files |= closure.files_of(owner)
    for name in list(sys.modules):
        if reads.module_file(name) in files and not closure.is_running(name):
            del sys.modules[name]
            package, _, attribute = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
    for file in files:
        if file.endswith(".py"):  # Python misses an edit of equal length within one second
            with suppress(OSError):
                Path(importlib.util.cache_from_source(file)).unlink()
    _imported.difference_update(owners)
    closure.forget_files(owners)
    importlib.invalidate_caches()
    for clear in _cache_clearers:
        clear()


def _file(module: str) -> Path | None:
    file = reads.module_file(module)
    return Path(file) if file else None


def import_own(path: str, what: str, alone: bool = False) -> tuple[Any, Sources]:
    """The object at `module:name`, and the files that it is made of.

    If it is taken `alone`, other functions of its module may change without changing its digest.
    """
    only = path.partition(":")[2].partition(".")[0] if alone else ""
    if path.startswith("__main__:"):
        raise InputError(f"workers cannot import {path}; move the {what} to a module of its own")
    if ".py:" in path:
        raise InputError(f"name the {what} by its module, as {path.replace('.py:', ':')}")
    if _guards:
        _add(_guards[-1](path, what, only))
    module = path.partition(":")[0]
    loaded = reads.module_file(module)
    if _afresh.get() and loaded and is_the_users(loaded) and _is_outdated(path):
        _forget([path])
    try:
        with reads.recording(path):
            found = pkgutil.resolve_name(path)
        sources = find_sources(path, only, _file)
    except SystemExit as error:
        raise InputError(
            f"cannot import the {what} {path}: its module exits ({error.code}) when it is "
            "imported. Put a script's own work under if __name__ == '__main__'"
        ) from None
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"cannot import the {what} {path}: {type(error).__name__}: {error}. "
            "Its module must be installed, or lie in the current folder, beside the study file, "
            "or in one of the study's model_folders."
        ) from None
    if not is_installed(sources.root):
        _imported.add(path)
        reads.files_read(path, sources.root)  # takes their digests now, as they were imported
    return found, sources
