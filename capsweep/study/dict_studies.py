"""A study that is given as a dict, as the entries that a file would give."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from capsweep.errors import InputError
from capsweep.formatting import format_value
from capsweep.study.yaml_files import DEEPEST, Entry, Reader

# What `yaml.safe_load` leaves as text, though a study file means a number or nothing by it.
_UNQUOTED = re.compile(r"none|[-+]?\d+\.?\d*[eE][-+]?\d+", re.ASCII)
SOURCE = "study"  # for errors, and the name of a study that gives none


def read_dict(tree: Mapping[Any, Any]) -> list[Entry]:
    """Relative paths start from the current folder."""
    root = _node(tree, (), depth=0)
    return Reader(SOURCE, Path.cwd(), numbered=False).entries(root, ())


def _node(value: Any, path: tuple[str, ...], depth: int) -> yaml.Node:
    if depth > DEEPEST:
        raise InputError(f"{SOURCE}: the dict holds itself, or is nested too deeply")
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = []
        for key, item in value.items():
            name = format_value(key)
            pairs.append((yaml.ScalarNode("", name), _node(item, (*path, name), depth + 1)))
        return yaml.MappingNode("", pairs)
    if isinstance(value, list | tuple | range):
        return yaml.SequenceNode("", [_node(item, path, depth + 1) for item in value])
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value)
        return yaml.ScalarNode("", text, style=None if _UNQUOTED.fullmatch(text) else "'")
    if isinstance(value, int | float | None):
        return yaml.ScalarNode("", "null" if value is None else format_value(value))
    fix = "give numbers, text, lists and dicts"
    if callable(value):
        fix = "put your code in a module, and give its import path, such as my_models:build"
    raise InputError(f"{SOURCE}: {'.'.join(path)} is a {type(value).__name__}; {fix}")
