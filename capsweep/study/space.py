"""The values that a searched setting may take."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from capsweep.errors import suggestion
from capsweep.fields import as_list

DOMAIN_KEYS = ("low", "high", "log", "step", "values")
_MOST_STEPS = 100_000
_BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}


@dataclass(frozen=True)
class Choices:
    """Listed values."""

    values: Sequence[Any]

    def __contains__(self, value: object) -> bool:
        return value in self.values

    def extremes(self) -> Sequence[Any]:
        return self.values

    def draw(self, rng: random.Random) -> Any:
        return rng.choice(self.values)

    def to_tree(self) -> dict[str, Any]:
        return {"values": list(self.values)}


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. Whole numbers have a `step`."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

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

    def to_tree(self) -> dict[str, Any]:
        tree = {"low": self.low, "high": self.high, "log": self.log}
        if self.step is not None:
            tree["step"] = self.step
        return tree


Domain = Choices | Range


def first_point(space: Mapping[str, Domain]) -> dict[str, Any]:
    """Each searched setting at its first or lowest value."""
    return {key: domain.extremes()[0] for key, domain in space.items()}


def parse_domain(given: Mapping[str, Any], typed: Callable[[Any], Any]) -> Domain:
    """`typed` checks a value and gives it the setting's type. Raises `ValueError`."""
    for key in given:
        if key not in DOMAIN_KEYS:
            raise ValueError(f"has an unknown key {key}. {suggestion(key, DOMAIN_KEYS)}")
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


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
