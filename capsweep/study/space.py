"""The values that a searched setting may take, and the conditions under which it exists."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from capsweep.errors import suggestion
from capsweep.fields import as_list
from capsweep.formatting import format_value

DOMAIN_KEYS = ("low", "high", "log", "step", "values", "when")
_MOST_STEPS = 100_000
_MOST_CORNERS = 512
_BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}

# By other setting, the values under which a setting is searched. Each of them must have one.
Conditions = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Choices:
    """Listed values."""

    values: Sequence[Any]
    when: Conditions = field(default_factory=dict, hash=False)

    def __contains__(self, value: object) -> bool:
        return value in self.values

    def extremes(self) -> Sequence[Any]:
        return self.values

    def draw(self, rng: random.Random) -> Any:
        return rng.choice(self.values)

    def nearest(self, value: Any) -> Any:
        """The closest value: by ratio if all are above zero, and the first if none compares."""
        if _is_number(value) and all(map(_is_number, self.values)) and min(value, *self.values) > 0:
            return min(self.values, key=lambda listed: abs(math.log(listed / value)))
        return min(self.values, key=lambda listed: _distance(listed, value))

    def to_tree(self) -> dict[str, Any]:
        return {"values": list(self.values)} | _conditions_tree(self.when)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. Whole numbers have a `step`."""

    low: float
    high: float
    log: bool = False
    step: float | None = None
    when: Conditions = field(default_factory=dict, hash=False)

    def __contains__(self, value: Any) -> bool:
        if not _is_number(value) or not self.low <= value <= self.high:
            return False
        return self.values is None or value in self.values

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    @cached_property
    def values(self) -> Sequence[Any] | None:
        """Every value, or `None` if the range is continuous."""
        if self.step is None:
            return None
        if self.whole:
            return range(int(self.low), int(self.high) + 1, int(self.step))
        low = Decimal(str(self.low))  # in decimals, so that three steps of 0.1 are 0.3
        high = Decimal(str(self.high))
        step = Decimal(str(self.step))
        count = int((high - low) / step) + 1
        return [float(low + index * step) for index in range(count)]

    def extremes(self) -> Sequence[Any]:
        return (self.low, self.high)

    def draw(self, rng: random.Random) -> Any:
        if self.values is not None:
            return rng.choice(self.values)
        if self.log:
            return min(self.low * (self.high / self.low) ** rng.random(), self.high)
        return rng.uniform(self.low, self.high)

    def nearest(self, value: Any) -> Any:
        """The closest value inside; the lowest, for what is not a number."""
        if not _is_number(value):
            return self.low
        inside = min(max(value, self.low), self.high)
        if self.values is None or self.step is None:
            return float(inside)
        return self.values[round((inside - self.low) / self.step)]

    def to_tree(self) -> dict[str, Any]:
        tree = {"low": self.low, "high": self.high, "log": self.log}
        if self.step is not None:
            tree["step"] = self.step
        return tree | _conditions_tree(self.when)


Domain = Choices | Range


def first_point(space: Mapping[str, Domain]) -> dict[str, Any]:
    """Each searched setting that exists there, at its first or lowest value."""
    return point_with(space, {})


def point_with(space: Mapping[str, Domain], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The first point that has these values, and so meets their conditions."""
    point = {key: domain.extremes()[0] for key, domain in space.items()}
    for key in chosen:
        for other, values in all_conditions(space, key).items():
            point[other] = values[0]
    return active(space, point | dict(chosen))


def active(space: Mapping[str, Domain], point: Mapping[str, Any]) -> dict[str, Any]:
    """The point without the settings whose `when` is not met, or rests on one that is not."""
    return {key: value for key, value in point.items() if _exists(space, key, point)}


def _exists(space: Mapping[str, Domain], key: str, point: Mapping[str, Any]) -> bool:
    if key not in space:
        return True
    for other, values in space[key].when.items():
        if other not in point or point[other] not in values or not _exists(space, other, point):
            return False
    return True


def all_conditions(space: Mapping[str, Domain], key: str) -> dict[str, tuple[Any, ...]]:
    """A setting's `when`, with those of the settings that it names."""
    conditions = dict(space[key].when)
    for parent in space[key].when:
        for other, values in all_conditions(space, parent).items():
            allowed = conditions.get(other, values)
            conditions[other] = tuple(value for value in allowed if value in values)
    return conditions


def parents_first(space: Mapping[str, Domain]) -> list[str]:
    """The keys, each after those that its `when` names. Raises `ValueError` for a circle."""
    graph = {key: [other for other in space if other in space[key].when] for key in space}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle = error.args[1][::-1]
        raise ValueError(f"{circle[0]} has a circular when: {' needs '.join(circle)}") from None


def check_conditions(space: Mapping[str, Domain]) -> None:
    """Raise `ValueError` unless every `when` can be met. The message starts with the setting."""
    for key in parents_first(space):
        for other, values in space[key].when.items():
            if other not in space:
                hint = suggestion(other, space)
                raise ValueError(f"{key} has a when on {other}, which is not searched. {hint}")
            if space[other].values is None:
                raise ValueError(f"{key} has a when on {other}, which needs values or a step")
            for value in values:
                if value not in space[other]:
                    shown = format_value(value)
                    raise ValueError(f"{key} has a when on {other}, which is never {shown}")
        for other, values in all_conditions(space, key).items():
            if not values:
                raise ValueError(f"{key} has a when that no value of {other} can meet")


def every_point(
    space: Mapping[str, Domain], axes: Mapping[str, Sequence[Any]]
) -> Iterator[dict[str, Any]]:
    """Each combination of the values in `axes` once, with only the settings that exist there."""
    order = [key for key in parents_first(space) if key in axes]

    def completions(point: dict[str, Any], rest: list[str]) -> Iterator[dict[str, Any]]:
        if not rest:
            yield {key: point[key] for key in space if key in point}
        elif _exists(space, rest[0], point):
            for value in axes[rest[0]]:
                yield from completions(point | {rest[0]: value}, rest[1:])
        else:
            yield from completions(point, rest[1:])

    return completions({}, order)


def count_points(space: Mapping[str, Domain], axes: Mapping[str, Sequence[Any]]) -> int:
    """The length of `every_point`. It walks only the settings that a `when` names."""
    parents = {}
    for domain in space.values():
        parents.update({other: axes[other] for other in domain.when})
    total = 0
    for point in every_point(space, parents):
        others = [key for key in space if key not in parents and _exists(space, key, point)]
        total += math.prod(len(axes[key]) for key in others)
    return total


def corners(space: Mapping[str, Domain]) -> Iterator[dict[str, Any]]:
    """Every combination of extreme values; in a vast space, each value with the others' first."""
    axes = _corner_values(space)
    if count_points(space, axes) <= _MOST_CORNERS:
        yield from every_point(space, axes)
        return
    for key, values in axes.items():
        for value in values:
            yield point_with(space, {key: value})


def _corner_values(space: Mapping[str, Domain]) -> dict[str, list[Any]]:
    """Each setting's extremes, and the values in between that decide which others exist."""
    axes = {key: list(domain.extremes()) for key, domain in space.items()}
    for key in space:
        for other, values in all_conditions(space, key).items():
            if values[0] not in axes[other]:
                axes[other].append(values[0])
            unmet = (value for value in space[other].values or () if value not in values)
            if all(value in values for value in axes[other]):
                axes[other].extend(itertools.islice(unmet, 1))
    return axes


def without(space: Mapping[str, Domain], keys: Sequence[str]) -> dict[str, Domain]:
    """The space without these settings, and those that exist only under them."""
    kept = {}
    for key, domain in space.items():
        if {key, *all_conditions(space, key)}.isdisjoint(keys):
            kept[key] = domain
    return kept


def describe_conditions(when: Conditions) -> str:
    """As in "train.optimizer: sgd or muon"."""
    parts = []
    for other, values in when.items():
        parts.append(f"{other}: {' or '.join(map(format_value, values))}")
    return " and ".join(parts)


def parse_domain(given: Mapping[str, Any], typed: Callable[[Any], Any]) -> Domain:
    """`typed` checks a value and gives it the setting's type. Raises `ValueError`."""
    fields = {key: value for key, value in given.items() if not is_a_condition(key)}
    for key in fields:
        if key not in DOMAIN_KEYS:
            raise ValueError(f"has an unknown key {key}. {suggestion(key, DOMAIN_KEYS)}")
    return replace(_parse_values(fields, typed), when=parse_conditions(given))


def is_a_condition(key: str) -> bool:
    """Whether this key of a domain is `when`, or a dotted part of it."""
    return key.partition(".")[0] == "when"


def parse_conditions(given: Mapping[str, Any]) -> Conditions:
    """The `when` of a domain. Its keys may be nested or dotted. Raises `ValueError`."""
    conditions: dict[str, tuple[Any, ...]] = {}
    for key, value in given.items():
        if not is_a_condition(key):
            continue
        other = key.partition(".")[2]
        if isinstance(value, Mapping) and value:
            inner = {f"{key}.{name}": one for name, one in value.items()}
            conditions.update(parse_conditions(inner))
        elif other and value in ([], (), {}):
            raise ValueError(f"has a when with no values of {other}")
        elif other:
            conditions[other] = tuple(as_list(value))
        elif value not in (None, {}):
            raise ValueError(f"has when {value!r}, which should be like {{train.optimizer: sgd}}")
    return conditions


def _conditions_tree(when: Conditions) -> dict[str, Any]:
    if not when:
        return {}
    return {"when": {other: list(values) for other, values in when.items()}}


def _parse_values(given: Mapping[str, Any], typed: Callable[[Any], Any]) -> Domain:
    if "values" in given:
        if len(given) > 1:
            raise ValueError("takes either values or a range, not both")
        return _parse_choices([typed(value) for value in as_list(given["values"])])
    if not {"low", "high"} <= given.keys():
        raise ValueError("needs low and high, or values")

    low, high = typed(given["low"]), typed(given["high"])
    step = given.get("step")
    log = given.get("log") or False
    log = _BOOLEAN_WORDS.get(str(log).lower(), log)
    if not _is_number(low) or not _is_number(high):
        raise ValueError("is not a number, so it needs values in place of low and high")
    if not isinstance(log, bool):
        raise ValueError(f"has log {log!r}, which should be true or false")
    if low > high:
        raise ValueError(f"has low {low} above high {high}")
    if log and low <= 0:
        raise ValueError(f"has low {low}, but a log range must start above zero")
    if low == high:
        return Choices([low])
    whole = isinstance(low, int) and isinstance(high, int)
    if step is None:
        return Range(low, high, log, 1) if whole else Range(float(low), float(high), log)
    if not _is_number(step) or not 0 < step <= high - low or (whole and step % 1):
        kind = "a whole number" if whole else "a number"
        raise ValueError(f"has step {step!r}, which should be {kind} above 0, within the range")
    if log and not (whole and step == 1):
        raise ValueError("cannot have both log and step")
    if not whole and (high - low) / step > _MOST_STEPS:
        raise ValueError(f"has more than {_MOST_STEPS:,} steps; leave step out")
    if (Decimal(str(high)) - Decimal(str(low))) % Decimal(str(step)):
        raise ValueError(f"does not reach high {high} from low {low} in steps of {step}")
    kind_of = int if whole else float
    return Range(kind_of(low), kind_of(high), log, kind_of(step))


def _parse_choices(values: list[Any]) -> Choices:
    if not values:
        raise ValueError("has no values")
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"lists {value!r} twice")
    return Choices(values)


def _distance(one: Any, other: Any) -> float:
    if one == other:
        return 0
    if _is_number(one) and _is_number(other):
        return abs(one - other)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return sum(map(_distance, one, other))
    return math.inf


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
