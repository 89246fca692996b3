"""Later wins: merging the study, its search, a variant and the command line into one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capsweep.study.schema import CONFIG_SECTIONS
from capsweep.study.space import DOMAIN_KEYS
from capsweep.study.yaml_files import Entry

_SECTIONS = (*CONFIG_SECTIONS, "resources", "search")
_SPACE = ("search", "space")
_START = "train.init_from"
_ORIGINS = {"name": "path", "path": "name"}


class Layers:
    """The entries in force for one variant."""

    def __init__(self) -> None:
        self.space: dict[str, dict[str, Entry]] = {}  # by setting, then by low, high, ...
        self._entries: dict[str, Entry] = {}
        self._hidden: dict[str, list[Entry]] = {}  # earlier items of a list that is searched
        self._layers: list[set[str]] = []  # the settings that each sets or searches

    @property
    def entries(self) -> dict[str, Entry]:
        """By key. A searched setting keeps its entry, which the search's choice then replaces."""
        hidden = [entry for setting in self.space for entry in self._hidden[setting]]
        return {key: entry for key, entry in self._entries.items() if entry not in hidden}

    def add(self, layer: Iterable[Entry], whole_domains: bool = True) -> None:
        """Lay entries over the earlier ones. Within a layer, its space wins over its settings.

        A file restates a searched setting's whole domain; an argument may change one end.
        """
        earlier = list(self._entries.values())
        domains: dict[str, dict[str, Entry]] = {}
        entries = list(map(normalise, layer))
        for entry in entries:  # a set's name and its path replace one another
            if entry.path[0] == "data" and entry.path[-1] in _ORIGINS and entry.value is not None:
                self._entries.pop(".".join((*entry.path[:-1], _ORIGINS[entry.path[-1]])), None)
        for entry in entries:
            if entry.path[:2] == _SPACE and len(entry.path) > 2:
                setting, field = split_space_path(entry.path[2:])
                domains.setdefault(setting, {})[field] = entry
            elif entry.value != {} or entry.key not in (*_SECTIONS, "search.space"):
                self._set(entry)
        for setting, fields in domains.items():
            self._search(setting, fields, whole_domains)
            self._hidden[setting] = [e for e in earlier if e.key.startswith(f"{setting}.")]
        self._layers.append({*(entry.key for entry in entries), *domains})

    def given_before(self, setting: str) -> set[str]:
        """The settings in force that earlier layers gave than the last one with this setting."""
        last = max((n for n, keys in enumerate(self._layers) if setting in keys), default=0)
        return {*self._entries, *self.space}.difference(*self._layers[last:])

    def _set(self, entry: Entry) -> None:
        key = entry.key
        if entry.path in (_SPACE, _SPACE[:1]):
            self.space.clear()
        self._entries = {k: e for k, e in self._entries.items() if not _within(k, key)}
        self.space = {k: fields for k, fields in self.space.items() if not _within(k, key)}
        if key not in _SECTIONS and entry.path != _SPACE:
            self._entries[key] = entry

    def _search(self, setting: str, fields: dict[str, Entry], whole: bool) -> None:
        earlier = self.space.get(setting, {})
        if bare := fields.get(""):  # a list stands for its values, and none ends the search for it
            if bare.value == {}:
                raise bare.error(f"{bare.key} needs low and high, or values")
            if bare.value is None:
                self.space.pop(setting, None)
                return
            fields = {field or "values": entry for field, entry in fields.items()}
        if whole or ("values" in fields) != ("values" in earlier):
            earlier = {}
        self.space = {k: e for k, e in self.space.items() if not k.startswith(f"{setting}.")}
        self.space[setting] = earlier | fields


def normalise(entry: Entry) -> Entry:
    """Check that sections hold keys, read `model: NAME` as `model.name`, and anchor paths."""
    section = entry.path[0]
    if entry.key in ("data", "model") and isinstance(entry.value, str):
        return replace(entry, path=(section, "name"))
    if entry.key in (*_SECTIONS, "search.space") and entry.value not in (None, {}):
        raise entry.error(f"{entry.key} is {entry.value!r}, but should hold keys and values")
    is_data = section == "data" and entry.path[-1] in ("root", "path")
    if is_data or entry.key.removeprefix("search.space.").removesuffix(".values") == _START:
        return replace(entry, value=_anchored(entry.value, entry.folder))
    return entry


def _anchored(path: Any, folder: Path) -> Any:
    if isinstance(path, list):
        return [_anchored(one, folder) for one in path]
    return str(folder / path) if isinstance(path, str) and not path.startswith("~") else path


def split_space_path(path: Sequence[str]) -> tuple[str, str]:
    """("train", "lr", "low") to ("train.lr", "low"); the field is "" if there is none."""
    has_field = len(path) > 2 and not path[-1].isdecimal()
    if has_field or (len(path) == 2 and path[0] not in CONFIG_SECTIONS and path[1] in DOMAIN_KEYS):
        return ".".join(path[:-1]), path[-1]
    return ".".join(path), ""


def _within(key: str, parent: str) -> bool:
    return f"{key}.".startswith(f"{parent}.")
