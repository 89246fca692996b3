"""`search.start`: the configs that a search tries first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from capsweep.errors import InputError
from capsweep.fields import as_list
from capsweep.formatting import format_value, listed
from capsweep.study.configs import make_config
from capsweep.study.dotted import flatten, look_up
from capsweep.study.merging import START, Layers, normalise
from capsweep.study.points import moved_inside, own_values
from capsweep.study.sections import SettingError
from capsweep.study.space import Choices, Domain, all_conditions, describe_conditions
from capsweep.study.study import Variant
from capsweep.study.yaml_files import Entry


@dataclass(frozen=True)
class Start:
    """One config as it is given."""

    label: str  # for messages
    entries: dict[str, Entry]  # by setting

    def error(self, key: str, problem: str) -> InputError:
        """`key` may be an item of a list that is given whole."""
        entry = self.entries.get(key) or self.entries[key.rpartition(".")[0]]
        return entry.error(f"{self.label} {problem}")


def given_starts(layers: Layers) -> list[Start]:
    """A lone mapping has been read as entries of its own, and a list as one entry."""
    entries = layers.entries
    own_entries = []
    for entry in entries.values():
        if entry.path[:2] == START and entry.path[2:]:
            own_entries.append(replace(entry, path=entry.path[2:]))
    if own_entries:
        return [_start("search.start", own_entries)]

    whole = entries.get("search.start")
    if whole is None or whole.value is None:
        return []
    configs = as_list(whole.value)
    starts = []
    for number, config in enumerate(configs, 1):
        label = f"config {number} of search.start" if len(configs) > 1 else "search.start"
        if not isinstance(config, dict):
            raise whole.error(f"{label} is {config!r}, but should be like {{train.lr: 0.01}}")
        own_entries = []
        for key, value in flatten(config).items():
            own_entries.append(replace(whole, path=tuple(key.split(".")), value=value))
        starts.append(_start(label, own_entries))
    return starts


def _start(label: str, entries: list[Entry]) -> Start:
    return Start(label, {entry.key: entry for entry in map(normalise, entries)})


def with_starts(variant: Variant, layers: Layers) -> Variant:
    """A row takes from each config the settings that it searches. Raises `InputError`."""
    points = []
    for start in given_starts(layers):
        is_for_other_rows = start.entries and not _searched_values(start, variant)
        if variant.search is None or is_for_other_rows:
            continue
        point = _point(start, variant)
        if point not in points:
            points.append(point)
    return replace(variant, starts=tuple(points)) if points else variant


def _searched_values(start: Start, variant: Variant) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, entry in start.entries.items():
        if isinstance(entry.value, list) and key not in variant.space:
            for index, item in enumerate(entry.value):
                values.setdefault(f"{key}.{index}", item)
        else:
            values[key] = entry.value
    return {key: value for key, value in values.items() if key in variant.space}


def _point(start: Start, variant: Variant) -> dict[str, Any]:
    given = _searched_values(start, variant)
    chosen: dict[str, Any] = {}
    for key in sorted(given, key=lambda key: key != "model.name"):
        domain = variant.space[key]
        value = given[key] if given[key] in domain else _typed(variant, chosen, key, given[key])
        if value not in domain:
            raise start.error(
                key,
                f"has {key} {given[key]!r}, but {variant.name} searches {_describe(domain)}",
            )
        chosen[key] = domain.nearest(value)

    point = moved_inside(variant.space, own_values(variant.settings, variant.space, chosen))
    for key in chosen:
        if key not in point and key in start.entries:
            needs = describe_conditions(all_conditions(variant.space, key))
            raise start.error(key, f"has {key}, which is searched only with {needs}")
    try:
        variant.config(point)
    except SettingError as error:
        entry = next(iter(start.entries.values()), None)
        where = f"{entry.where}: " if entry else ""
        raise InputError(f"{where}{start.label} is no valid config: {error}") from None
    return point


def _typed(variant: Variant, chosen: Mapping[str, Any], key: str, value: Any) -> Any:
    """As a config would hold it: `no` is false, and "3e-3" is a number."""
    point = moved_inside(variant.space, own_values(variant.settings, variant.space, chosen))
    try:
        return look_up(make_config({**variant.settings, **point, key: value}).flat(), key)
    except SettingError:
        return value


def _describe(domain: Domain) -> str:
    if isinstance(domain, Choices):
        return f"only {listed([repr(value) for value in domain.values], 10)}"
    steps = f" in steps of {format_value(domain.step)}" if domain.step else ""
    return f"from {format_value(domain.low)} to {format_value(domain.high)}{steps}"


def unheard_starts(rows: Sequence[tuple[Variant, Layers]]) -> Iterator[tuple[str, str]]:
    """The settings of `search.start` that no row searches, nor has at that value anyway."""
    problems = {}
    heard = set()
    for variant, layers in rows:
        for start in given_starts(layers):
            flat = variant.config(_point(start, variant)).flat()
            for key, entry in start.entries.items():
                place = (entry.where, start.label, key)
                if key in variant.space or look_up(flat, key) == entry.value:
                    heard.add(place)
                else:
                    problems[place] = str(start.error(key, _not_searched(key, variant, flat)))
    for place, problem in problems.items():
        if place not in heard:
            yield f"search.start.{place[-1]}", problem


def _not_searched(key: str, variant: Variant, flat: Mapping[str, Any]) -> str:
    items = [searched for searched in variant.space if searched.startswith(f"{key}.")]
    if items:
        return (
            f"has {key}, of which the search changes only {listed(items)}; "
            f"the nearest is {flat.get(key)}"
        )
    return f"has {key}, which is not searched; add it to search.space, or leave it out"
