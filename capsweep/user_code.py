"""A user's own models, stems and data sets: importing them, and the files that they are made of."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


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
