"""What Python source means, without its comments, docstrings and formatting."""

import ast
import hashlib
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


def digest_of_trees(trees: Iterable[ast.Module]) -> str:
    code = repr([list(_meaning(tree)) for tree in trees])
    return hashlib.sha256(code.encode()).hexdigest()[:12]


def imported_names(tree: ast.Module, package: str) -> list[str]:
    """The modules that it may import, also inside a function."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, package)
                names.append(base)
                names += [f"{base}.{alias.name}" for alias in node.names]
    return names


def needed_for(name: str, tree: ast.Module) -> ast.Module:
    """Without the plain functions, constants and imports that this name does not lead to."""
    statements: list[ast.stmt] = []
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            statements += [ast.ImportFrom(node.module, [one], node.level) for one in node.names]
        else:
            statements.append(node)

    mentioned = {name, None}
    kept: set[ast.stmt] = set()
    while True:
        new = {node for node in statements if _defines(node) in mentioned} - kept
        if not new:
            return ast.Module([node for node in statements if node in kept], tree.type_ignores)
        kept |= new
        for node in new:
            mentioned |= {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}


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
            fields = _fields(node)
            yield type(node).__name__, *fields
            waiting += fields.values()
        else:
            yield node


def _fields(node: ast.AST) -> dict[str, Any]:
    fields = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [one for one in value if not _does_nothing(one)]
        if name != "kind" and value not in (None, []):  # `kind` is the u before a string
            fields[name] = value
    return fields


def _does_nothing(node: object) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)
