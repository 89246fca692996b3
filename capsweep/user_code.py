"""A user's own models, stems and data sets: importing them, and the files that they are made of."""

import ast
import hashlib
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capsweep.errors import InputError


@dataclass(frozen=True)
class Sources:
    """`modules` are the top-level files and packages that workers need, all inside `root`."""

    root: Path
    modules: tuple[Path, ...]
    digest: str


def is_installed(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages")


def look_in(folders: Iterable[Path | str]) -> None:
    """Let imports find modules in these folders, after everything that is installed."""
    sys.path += [name for name in dict.fromkeys(map(str, folders)) if name not in sys.path]


def find_sources(module: str) -> Sources:
    """An imported module, and what it imports from the same folder, directly or not."""
    start = _file(module)
    if start is None:
        raise ValueError(f"{module} has no source file that workers could import")
    root = start.parents[module.count(".") + (start.stem == "__init__")]
    files: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        top, file = name.partition(".")[0], _file(name)
        if name in files or file is None or top == "capsweep":
            continue
        if is_installed(root) and top != module.partition(".")[0]:
            continue
        if file.is_relative_to(root / top) or file == root / f"{top}.py":
            files[name] = file
            waiting += [name.rpartition(".")[0], *_imports(name, file)]
    digest = hashlib.sha256(b"".join(files[name].read_bytes() for name in sorted(files)))
    tops = {root / file.relative_to(root).parts[0] for file in files.values()}
    return Sources(root, tuple(sorted(tops)), digest.hexdigest()[:12])


def _file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).absolute() if file and file.endswith(".py") else None


def _imports(module: str, file: Path) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, sys.modules[module].__package__)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def import_own(path: str, what: str) -> tuple[Any, Sources]:
    """The object at `module:name`, and the files that it is made of."""
    if path.startswith("__main__:"):
        raise InputError(f"workers cannot import {path}; move the {what} to a module of its own")
    if ".py:" in path:
        raise InputError(f"name the {what} by its module, as {path.replace('.py:', ':')}")
    try:
        return pkgutil.resolve_name(path), find_sources(path.partition(":")[0])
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
