"""Finding a user's modules, and what they mention, without running them."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_IMPORTERS = ("import_module", "__import__")


def module_files(name: str, folders: Sequence[Path]) -> Iterator[Path]:
    """The files in these folders that importing a dotted name may run."""
    parts = name.split(".")
    if parts[0] == "capsweep" or not all(parts):
        return
    for place in folders:
        for part in parts:
            yield from filter(Path.is_file, [place / f"{part}.py", place / part / "__init__.py"])
            place = place / part


def with_imports(files: Iterable[Path], folders: Sequence[Path]) -> set[Path]:
    """These files and what they import from the folders, directly or not, even in a function."""
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            waiting += _imported_by(file, folders)
    return found


def strings(file: Path) -> Iterator[str]:
    for node in _nodes(file):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _imported_by(file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    for node in _nodes(file):
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    yield from module_files(alias.name, folders)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                places = file.parents[level - 1 : level] if level else folders
                for alias in aliases:
                    name = f"{module}.{alias.name}" if module else alias.name
                    yield from module_files(name, places)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(_IMPORTERS):
                    yield from module_files(name, folders)


def _nodes(file: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):  # the head names the fault, when it imports the file
        yield from ast.walk(ast.parse(file.read_bytes()))
