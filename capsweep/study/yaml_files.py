"""Reading a study file as entries that know their line, and writing one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from capsweep.errors import InputError

_LARGEST_FILE = 2**20
_MOST_NODES = 200_000  # bounds what aliases can expand to
DEEPEST = 50  # levels of nesting; far below Python's limit on recursion
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_WORDS = {"": None, "~": None, "null": None, "none": None, "true": True, "false": False}
_TEXT_KEYS = ("name", "root", "path")  # so that `name: 1.10` and `name: none` stay as typed
# These are as typed too, but `none` unsets them.
OPTIONAL_TEXT = ("name_pattern", "label_column", "positive")
_TABLE_TEXT = ("baseline", "caption", "label", "labels")
_PUBLISHED = ("table", "published")
_BARE_PATTERN = re.compile(r"name_pattern: +\{")
_COMMA_RULE = (
    "Inside { }, put a list in [ ] and write decimals with a point; quote text that has a comma "
    "or braces"
)


@dataclass(frozen=True)
class Entry:
    """One value, at a path such as ("train", "lr")."""

    path: tuple[str, ...]
    value: Any
    where: str  # a file and line, or an argument
    folder: Path  # what a relative path in the value starts from

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def is_argument(self) -> bool:
        return self.where.startswith("argument ")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")


def scalar(text: str) -> Any:
    """What people mean by unquoted text: 1e-3 is a number, 010 is ten, and `no` is a word."""
    number = text.replace("−", "-")
    if _INTEGER.fullmatch(number) and len(number) < 100:
        return int(number)
    if _FLOAT.fullmatch(number):
        return float(number)
    return _WORDS.get(text.lower(), text)


def read_file(path: Path) -> list[Entry]:
    """The entries of a YAML file, in order."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path} is larger than 1 MB, so it is not a study file")
    reader = Reader(str(path), path.resolve().parent, numbered=True)
    documents = [node for node in reader.parse(content) if node.value != ""]
    if len(documents) > 1:
        raise InputError(f"{reader.where(documents[1])}: a file holds one study; remove the ---")
    if not documents or not isinstance(documents[0], yaml.MappingNode):
        raise InputError(f"{path} is not a study: it should hold keys such as data, model, train")
    return reader.entries(documents[0], ())


def holds_text(path: tuple[str, ...]) -> bool:
    """Whether the value at this path stays as typed, even if it looks like a number."""
    if path[0] == "table":
        return len(path) > 1 and path[1] in _TABLE_TEXT
    return path[-1] in (*_TEXT_KEYS, *OPTIONAL_TEXT)


def _stays_text(node: yaml.Node, path: tuple[str, ...]) -> bool:
    if not isinstance(node, yaml.ScalarNode):
        return False
    says_none = node.value.lower() == "none"
    if says_none and path[-1] == "group_by":
        return True  # it means no grouping, whereas an empty value gives the default
    if says_none and path[-1] in OPTIONAL_TEXT:
        return False
    return holds_text(path) and node.value not in ("", "~", "null")


def _lacks_its_colon(value: yaml.Node) -> bool:
    """As `20` does in `{azimuth: 0, 20}`, which YAML takes for a key whose value is empty."""
    start = value.start_mark
    is_empty = value.value == "" and start.index == value.end_mark.index
    return is_empty and not (start.buffer or ":").endswith(":", 0, start.pointer)


class Reader:
    """Walks YAML's nodes itself, to keep line numbers and to see repeated keys."""

    def __init__(self, source: str, folder: Path, numbered: bool) -> None:
        self.source = source
        self.folder = folder
        self.numbered = numbered  # whether errors give a line
        self.visited = 0

    def where(self, node: yaml.Node) -> str:
        return f"{self.source}:{node.start_mark.line + 1}" if self.numbered else self.source

    def parse(self, content: bytes | str) -> list[yaml.Node]:
        try:
            return list(yaml.compose_all(content, yaml.SafeLoader))
        except yaml.MarkedYAMLError as error:
            line = ""
            if self.numbered and error.problem_mark:
                line = f":{error.problem_mark.line + 1}"
            problem = str(error.problem)
            text = getattr(error.problem_mark, "buffer", None) or ""
            if "'\\t'" in problem:
                problem = "it has a tab; use spaces"
            elif "\xa0" in text:
                problem += "; it has a non-breaking space, as pasted text may. Use plain spaces"
            elif _BARE_PATTERN.search(text):
                problem += "; put the pattern in quotes, as in name_pattern: '{label}.{number}'"
            elif problem.startswith("mapping values"):
                problem += "; put quotes around text that has a colon, or mend the indentation"
            elif error.context and error.context_mark and self.numbered:
                problem += f" ({error.context} from line {error.context_mark.line + 1})"
            raise InputError(f"{self.source}{line}: not valid YAML: {problem}") from None
        except yaml.YAMLError:
            raise InputError(f"{self.source} is not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise InputError(f"{self.source} is nested too deeply") from None

    def entries(self, node: yaml.Node, path: tuple[str, ...]) -> list[Entry]:
        self._check_size(node, ())
        found: dict[tuple[str, ...], Entry] = {}
        for entry in self._walk(node, path, node):
            if entry.path in found:
                first = found[entry.path].where
                raise entry.error(f"{entry.key} is repeated; it is also at {first}")
            found[entry.path] = entry
        return list(found.values())

    def _check_size(self, node: yaml.Node, parents: tuple[yaml.Node, ...]) -> None:
        """Refuses what aliases would expand without end, or nearly so."""
        if node in parents:
            raise InputError(f"{self.source}: an alias refers to itself")
        if len(parents) > DEEPEST:
            raise InputError(f"{self.source} is nested too deeply")
        self.visited += 1
        if self.visited > _MOST_NODES:
            raise InputError(f"{self.source} expands to more than {_MOST_NODES:,} values")
        children = []
        if isinstance(node, yaml.SequenceNode):
            children = node.value
        elif isinstance(node, yaml.MappingNode):
            children = [value for _, value in node.value]
        for child in children:
            self._check_size(child, (*parents, node))

    def _walk(self, node: yaml.Node, path: tuple[str, ...], key: yaml.Node) -> Iterator[Entry]:
        in_a_variant = path[:1] == ("variants",)
        is_a_metric = (path[2:] if in_a_variant else path) == ("metrics",)
        if isinstance(node, yaml.MappingNode) and node.value and not is_a_metric:
            for name, (child_key, child) in self._items(node, path == ("variants",)).items():
                parts = (name,) if path == ("variants",) else name.split(".")
                yield from self._walk(child, (*path, *parts), child_key)
        elif path:
            if _stays_text(node, path):
                value = node.value
            else:
                value = self._value(node, keep_zeros=path == _PUBLISHED)
            yield Entry(path, value, self.where(key), self.folder)

    def _items(
        self, node: yaml.Node, bare_names: bool = False
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise InputError(f"{self.where(node)}: << takes a mapping")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self.where(key)}: a key must be a name")
            if node.flow_style and not bare_names and _lacks_its_colon(value):
                fix = "YAML needs a space after the colon" if ":" in key.value else _COMMA_RULE
                raise InputError(f"{self.where(key)}: {key.value} has no value. {fix}")
            if key.value == "<<":
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    merged = self._items(source) | merged
            elif key.value in own:
                first = self.where(own[key.value][0])
                raise InputError(
                    f"{self.where(key)}: {key.value} is repeated; it is also at {first}"
                )
            else:
                own[key.value] = (key, value)
        return merged | own

    def _value(self, node: yaml.Node, keep_zeros: bool = False) -> Any:
        """With `keep_zeros`, 1.50 stays text: a published metric is quoted with its own digits."""
        if isinstance(node, yaml.ScalarNode):
            as_typed = node.style or (keep_zeros and re.fullmatch(r"-?\d*\.\d*0", node.value))
            return node.value if as_typed else scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, keep_zeros) for item in node.value]
        mapping = {}
        for name, (_, value) in self._items(node).items():
            mapping[name] = self._value(value, keep_zeros and "." not in name)
        return mapping


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style = None if scalar(text) == text else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    plain = not any(isinstance(item, dict) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=plain)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)


def to_yaml(tree: Mapping[str, Any]) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
