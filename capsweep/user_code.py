"""A user's own models, stems and data sets: importing them, and the files that they are made of."""

import ast
import functools
import hashlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from capsweep.errors import InputError

_Found = TypeVar("_Found")
_imported: dict[Path, dict[str, tuple[Path, bytes]]] = {}  # by root, then by module
# From an import path, what it names, and `find_sources`'s `only`, to folders; or it raises.
Guard = Callable[[str, str, str], list[str]]
_guards: list[Guard] = []
_added: list[str] = []  # to Python's path
_cache_clearers: list[Callable[[], None]] = []


@dataclass(frozen=True)
class Sources:
    """`modules` are the top-level files and packages that workers need, all inside `root`.

    `digest` leaves out comments, docstrings and formatting. Studies of format 1 and their
    checkpoints have `file_digest`, which is of every byte.
    """

    path: str  # the import path that named them
    root: Path
    modules: tuple[Path, ...]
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
    new = [name for name in dict.fromkeys(folders) if name not in sys.path]
    sys.path += new
    _added.extend(new)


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
        return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)

    return find_sources(module, only, file_of)


def find_sources(
    path: str, only: str = "", file_of: Callable[[str], Path | None] | None = None
) -> Sources:
    """An imported module, and what it imports from the same folder, directly or not.

    With `only`, a name in the module, `digest` leaves out the definitions that it does not need.
    """
    module, is_imported, file_of = path.partition(":")[0], file_of is None, file_of or _file
    start = file_of(module)
    if start is None:
        raise ValueError(f"{module} has no source file that workers could import")
    root = start.parents[module.count(".") + (start.stem == "__init__")]
    files: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        top, file = name.partition(".")[0], file_of(name)
        if name in files or file is None or top == "capsweep":
            continue
        if is_installed(root) and top != module.partition(".")[0]:
            continue
        if file.is_relative_to(root / top) or file == root / f"{top}.py":
            files[name] = file
            waiting += [name.rpartition(".")[0], *_imports(name, file)]
    contents = {name: files[name].read_bytes() for name in sorted(files)}
    if is_imported and not is_installed(root):
        read = {name: (files[name], content) for name, content in contents.items()}
        _imported[root] = read | _imported.get(root, {})
    tops = {root / file.relative_to(root).parts[0] for file in files.values()}
    trees = {name: ast.parse(content) for name, content in contents.items()}
    if only and module in trees:
        trees[module].body = _needed_for(only, trees[module].body)
    code = repr([list(_meaning(tree)) for tree in trees.values()]).encode()
    digests = (hashlib.sha256(one).hexdigest()[:12] for one in (code, b"".join(contents.values())))
    return Sources(path, root, tuple(sorted(tops)), *digests)


def _needed_for(name: str, body: list[ast.stmt]) -> list[ast.stmt]:
    """Without the plain functions, constants and imports that nothing else here mentions."""
    statements: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.ImportFrom):
            statements += [ast.ImportFrom(node.module, [one], node.level) for one in node.names]
        else:
            statements.append(node)
    mentioned, kept = {name, None}, set[ast.stmt]()
    while new := {node for node in statements if _defines(node) in mentioned} - kept:
        kept |= new
        mentioned |= {one.id for node in new for one in ast.walk(node) if isinstance(one, ast.Name)}
    return [node for node in statements if node in kept]


def _defines(node: ast.stmt) -> str | None:
    """The one name that a statement binds, if it does nothing else."""
    match node:
        case ast.FunctionDef(name=name, decorator_list=[]):
            return name
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant()):
            return name
        case ast.Import(names=[one]) | ast.ImportFrom(names=[one]) if one.name != "*":
            return one.asname or one.name.partition(".")[0]
    return None


def _meaning(tree: ast.Module) -> Iterator[object]:
    """The syntax tree without bare strings. Unlike `ast.dump`, it is the same in every Python."""
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            yield len(node)
            waiting += node
        elif isinstance(node, ast.AST):
            fields = {
                name: [one for one in value if not _does_nothing(one)]
                if isinstance(value, list)
                else value
                for name, value in ast.iter_fields(node)
                if name != "kind"  # the u before a string
            }
            given = {name: value for name, value in fields.items() if value not in (None, [])}
            yield type(node).__name__, *given
            waiting += given.values()
        else:
            yield node


def _does_nothing(node: object) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)


def cached_until_edited(function: Callable[[str], _Found]) -> Callable[[str], _Found]:
    """For what is worked out from a user's code. `forget_edited` empties the cache."""
    cached = functools.cache(function)
    _cache_clearers.append(cached.cache_clear)
    return cached


def forget_edited() -> None:
    """Have a user's modules imported again if one of them has changed on disk.

    In a notebook, workers would otherwise train the new code under the old code's digest.
    """
    for root, modules in list(_imported.items()):
        if all(file.is_file() and file.read_bytes() == was for file, was in modules.values()):
            continue
        for name, (file, _) in _imported.pop(root).items():
            if _file(name) == file:
                del sys.modules[name]
            with suppress(OSError):  # Python misses an edit of equal length within one second
                Path(importlib.util.cache_from_source(str(file))).unlink()
        importlib.invalidate_caches()
        for clear in _cache_clearers:
            clear()


def _file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).absolute() if file and file.endswith(".py") else None


def _imports(module: str, file: Path) -> list[str]:
    names = []
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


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
    try:
        return pkgutil.resolve_name(path), find_sources(path, only)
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
