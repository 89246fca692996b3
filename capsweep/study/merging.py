"""Later wins: merging the study, its search, a variant and the command line into one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capsweep.study import places
from capsweep.study.keys import CONFIG_SECTIONS
from capsweep.study.space import DOMAIN_KEYS, is_a_condition
from capsweep.study.yaml_files import Entry

_SECTIONS = (*CONFIG_SECTIONS, "resources", "search")
_SPACE = ("search", "space")
START = ("search", "start")
_ORIGINS = {"name": "path", "path": "name"}


class Layers:
    """The entries in force for one variant."""

    def __init__(self) -> None:
        self.space: dict[str, dict[str, Entry]] = {}  # by setting, then by low, high, ...
        self.auto: Entry | None = None  # it asks for the model's usual space
        self._kept_from_auto: set[str] = set()  # fixed after the study's own layer, or dropped
        self._entries: dict[str, Entry] = {}
        self._hidden: dict[str, list[Entry]] = {}  # earlier items of a list that is searched
        self._layers: list[set[str]] = []  # the settings that each sets or searches

    @property
    def entries(self) -> dict[str, Entry]:
        """By key. A searched setting keeps its entry, which the search's choice then replaces."""
        hidden = self.hidden_items()
        return {key: entry for key, entry in self._entries.items() if entry not in hidden}

    def hidden_items(self) -> list[Entry]:
        """Items of a list that a later layer searches whole. Its choices replace them too."""
        hidden = []
        for setting in self.space:
            hidden += self._hidden[setting]
        return [entry for entry in self._entries.values() if entry in hidden]

    def space_entries(self) -> dict[str, Entry]:
        """The last entry of each searched setting, for saying where it is searched."""
        return {setting: list(fields.values())[-1] for setting, fields in self.space.items()}

    def add(self, layer: Iterable[Entry], whole_domains: bool = True) -> None:
        """Lay entries over the earlier ones. Within a layer, its space wins over its settings.

        A file restates a searched setting's whole domain; an argument may change one end.
        """
        earlier = list(self._entries.values())
        domains: dict[str, dict[str, Entry]] = {}
        entries = list(map(normalise, layer))
        for entry in entries:  # a set's name and its path replace one another
            if entry.path[0] == "data" and entry.path[-1] in _ORIGINS and entry.value is not None:
                replaced = (*entry.path[:-1], _ORIGINS[entry.path[-1]])
                self._entries.pop(".".join(replaced), None)
            if entry.path[:2] == START and whole_domains:
                _remove_within(self._entries, "search.start")
        for entry in entries:
            if entry.path[:2] == _SPACE and len(entry.path) > 2:
                setting, field = split_space_path(entry.path[2:])
                domains.setdefault(setting, {})[field] = entry
            elif is_auto(entry):
                self._start_auto(entry)
            elif entry.value != {} or entry.key not in (*_SECTIONS, "search.space"):
                self._set(entry)
        for setting, fields in domains.items():
            self._search(setting, fields, whole_domains)
            self._hidden[setting] = [one for one in earlier if one.key.startswith(f"{setting}.")]
        keys = {entry.key for entry in entries}
        self._layers.append(keys | domains.keys())

    def add_default(self, entry: Entry) -> None:
        """Lay a setting under all the layers."""
        self._entries.setdefault(entry.key, entry)

    def add_usual(self, usual: Mapping[str, Mapping[str, Any]]) -> None:
        """Lay the usual space that `auto` asks for under the settings that are searched by name."""
        assert self.auto is not None
        named = self.space
        self.space = {}
        for setting, values in usual.items():
            own = named.get(setting, {})
            whole_list = setting.rpartition(".")[0]
            is_left_out = not self._kept_from_auto.isdisjoint((setting, whole_list))
            if _is_restated(own) or (not own and (is_left_out or whole_list in named)):
                continue
            fields = {}
            for field, value in values.items():
                path = (*_SPACE, *setting.split("."), *field.split("."))
                fields[field] = replace(self.auto, path=path, value=value)
            self.space[setting] = fields | own
            self._hidden.setdefault(setting, [])
        for setting, fields in named.items():
            self.space.setdefault(setting, fields)

    def _start_auto(self, entry: Entry) -> None:
        """It replaces the space of an earlier layer. Arguments count in any order."""
        self.auto = entry
        for setting, fields in list(self.space.items()):
            self.space[setting] = {field: one for field, one in fields.items() if one.is_argument}
            if not self.space[setting]:
                del self.space[setting]

    def given_before(self, setting: str) -> set[str]:
        """The settings in force that come from earlier layers than `setting` does."""
        last = 0
        for index, keys in enumerate(self._layers):
            if setting in keys:
                last = index
        in_force = {*self._entries, *self.space}
        return in_force.difference(*self._layers[last:])

    def _set(self, entry: Entry) -> None:
        key = entry.key
        if entry.path in (_SPACE, _SPACE[:1]):
            self.space.clear()
            self.auto = None
        if self._layers:
            self._kept_from_auto.add(key)
        _remove_within(self._entries, key)
        _remove_within(self.space, key)
        if key not in _SECTIONS and entry.path != _SPACE:
            self._entries[key] = entry

    def _search(self, setting: str, fields: dict[str, Entry], whole: bool) -> None:
        earlier = self.space.get(setting, {})
        if "" in fields:  # a list stands for its values, and none ends the search for it
            bare = fields[""]
            if bare.value == {}:
                raise bare.error(f"{bare.key} needs low and high, or values")
            if bare.value is None:
                self.space.pop(setting, None)
                self._kept_from_auto.add(setting)
                return
            fields = {field or "values": entry for field, entry in fields.items()}
        gives_values = not all(map(is_a_condition, fields))
        if gives_values and whole:
            earlier = {}
        elif gives_values and ("values" in fields) != ("values" in earlier):
            earlier = {field: entry for field, entry in earlier.items() if is_a_condition(field)}
        if "when" in fields or (whole and not gives_values):
            earlier = {field: one for field, one in earlier.items() if not is_a_condition(field)}
        for key in list(self.space):
            if key.startswith(f"{setting}."):
                del self.space[key]
        self.space[setting] = earlier | fields


def _is_restated(fields: Mapping[str, Entry]) -> bool:
    """Whether these fields replace a range. Otherwise they change a part of it."""
    if "values" in fields:
        return True
    return all(end in fields and not fields[end].is_argument for end in ("low", "high"))


def domain_of(fields: Mapping[str, Entry]) -> dict[str, Any]:
    """A searched setting's entries, as `parse_domain` takes them."""
    return {field: entry.value for field, entry in fields.items()}


def is_auto(entry: Entry) -> bool:
    return entry.path in (_SPACE, _SPACE[:1]) and str(entry.value).lower() == "auto"


def named_in_when(entry: Entry) -> str:
    """The other setting, if this entry is a part of a `when`; else ""."""
    if entry.path[:2] != _SPACE or len(entry.path) == 2:
        return ""
    return split_space_path(entry.path[2:])[1].partition(".")[2]


def normalise(entry: Entry) -> Entry:
    """Check that sections hold keys, read `model: NAME` as `model.name`, and anchor paths."""
    section = entry.path[0]
    if entry.key in ("data", "model") and isinstance(entry.value, str):
        return replace(entry, path=(section, "name"))
    if named_in_when(entry) in ("data", "model"):
        return replace(entry, path=(*entry.path, "name"))
    if is_auto(entry):
        return replace(entry, path=_SPACE)
    if entry.key in (*_SECTIONS, "search.space") and entry.value not in (None, {}):
        or_auto = ", or be auto" if section == "search" else ""
        raise entry.error(
            f"{entry.key} is {entry.value!r}, but should hold keys and values{or_auto}"
        )
    is_data = section == "data" and entry.path[-1] in ("root", "path")
    setting = entry.key.removeprefix("search.space.").removesuffix(".values")
    if is_data or "train.init_from" in (setting, named_in_when(entry)):
        return replace(entry, value=_anchored(entry.value, entry.folder))
    return entry


def _anchored(path: Any, folder: Path) -> Any:
    if isinstance(path, list):
        return [_anchored(one, folder) for one in path]
    if isinstance(path, str):
        return places.anchored(path, folder)
    return path


def split_space_path(path: Sequence[str]) -> tuple[str, str]:
    """("train", "lr", "low") to ("train.lr", "low"); the field is "" if there is none.

    The field of a condition is like "when.train.optimizer".
    """
    if "when" in path[2:]:
        end = path.index("when", 2)
        return ".".join(path[:end]), ".".join(path[end:])
    has_field = len(path) > 2 and not path[-1].isdecimal()
    if has_field or (len(path) == 2 and path[0] not in CONFIG_SECTIONS and path[1] in DOMAIN_KEYS):
        return ".".join(path[:-1]), path[-1]
    return ".".join(path), ""


def _remove_within(by_key: dict[str, Any], parent: str) -> None:
    """Remove `parent` and every key below it."""
    for key in list(by_key):
        if key == parent or key.startswith(f"{parent}."):
            del by_key[key]
