"""From what a study gives under `search.space` to one row's space, typed as its settings are."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from capsweep.data.settings import DataSettings
from capsweep.fields import Mark, as_list
from capsweep.study.configs import keys_under, make_config
from capsweep.study.dotted import look_up
from capsweep.study.keys import CONFIG_SECTIONS, OWN_FUNCTIONS, chooser_of, setting_of
from capsweep.study.points import SET_DEFAULTS
from capsweep.study.sections import SettingError
from capsweep.study.space import (
    Choices,
    Conditions,
    Domain,
    all_conditions,
    check_conditions,
    parents_first,
    parse_conditions,
    parse_domain,
    point_with,
    without,
)

Flat = Mapping[str, Any]  # settings by dotted name


def parse_space(settings: Flat, given: Mapping[str, Flat]) -> dict[str, Domain]:
    """A `when` on a setting that this row fixes is met or not, so it is not in the result.

    Nor is a setting whose `when` this row cannot meet. Raises `SettingError`.
    """
    space: dict[str, Domain] = {}  # untyped at first, to check each value beside some of the others
    on_fixed = {}
    for key, fields in given.items():
        _check_can_be_searched(key)
        with _blaming(key):
            values = as_list(fields.get("values", fields.get("low", [])))
            if not values:
                parse_domain(fields, lambda value: value)  # it says what is missing
            when = _conditions(key, fields)
        space[key] = Choices(values, {other: when[other] for other in when if other in given})
        on_fixed[key] = {other: when[other] for other in when if other not in given}
    with _blaming_the_named():
        order = parents_first(space)

    space = _without_unmet(settings, space, on_fixed)
    done: dict[str, Domain] = {}
    for key in order:
        if key not in space:
            continue
        when = _reachable_conditions(key, settings, space)
        if not all(when.values()):
            space = without(space, [key])
            continue
        space[key] = replace(space[key], when=when)
        with _blaming_the_named():
            check_conditions(done | {key: space[key]})
        with _blaming(key):
            domain = parse_domain(given[key], partial(_typed, settings, space, key))
        space[key] = done[key] = replace(domain, when=when)
    return space


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except ValueError as error:
        raise SettingError(key, f"search.space.{key} {error}") from None


@contextmanager
def _blaming_the_named() -> Iterator[None]:
    """For messages that start with their setting."""
    try:
        yield
    except ValueError as error:
        raise SettingError(str(error).split()[0], f"search.space.{error}") from None


def _check_can_be_searched(key: str) -> None:
    if not key.startswith(CONFIG_SECTIONS):
        raise SettingError(key, f"{key} cannot be searched; only data, model and train can")
    if setting_of(key) in DataSettings.marked(Mark.LOADING | Mark.NOT_SEARCHED, "data."):
        raise SettingError(
            key,
            f"{key} cannot be searched, because trials are compared on the same validation "
            "images; put it under matrix",
        )


def _conditions(key: str, fields: Flat) -> Conditions:
    when = parse_conditions(fields)
    if when and key == "model.name":
        raise ValueError("cannot have a when; give the other settings a when on model.name")
    for other in when:
        if not other.startswith(CONFIG_SECTIONS):
            raise ValueError(f"has a when on {other}, which is not under data, model or train")
    return when


def _typed(settings: Flat, space: Mapping[str, Domain], key: str, value: Any) -> Any:
    """The value as a config holds it, under the first searched model or function with it."""
    chosen = {key: value}
    chooser = chooser_of(key)
    if chooser is not None and chooser in space:
        names = all_conditions(space, key).get(chooser, space[chooser].extremes())
        owners = [name for name in names if setting_of(key) in keys_under(chooser, name)]
        if not owners:
            raise ValueError(f"has a when on {chooser}, but {names[0]} has no {setting_of(key)}")
        chosen[chooser] = owners[0]
    return look_up(make_config({**settings, **point_with(space, chosen)}).flat(), key)


@contextmanager
def _only_errors_of(other: str, key: str) -> Iterator[None]:
    """A value in the `when` of `key` must suit its setting, but need not suit this row's others."""
    try:
        yield
    except SettingError as error:
        if setting_of(error.key) == setting_of(other):
            raise SettingError(key, f"in the when of {key}, {error}") from None


def _reachable_conditions(key: str, settings: Flat, space: Mapping[str, Domain]) -> Conditions:
    """A `when` with only the values that this row searches. A variant may search fewer."""
    when = {}
    for other, given in space[key].when.items():
        values = []
        for value in given:
            if value not in space[other]:
                with _only_errors_of(other, key):
                    value = _typed(settings, space, other, value)
            if value in space[other]:
                values.append(space[other].nearest(value))
        when[other] = tuple(values)
        if space[other].values is None:
            when[other] = given  # `check_conditions` refuses it
    return when


def _without_unmet(
    settings: Flat, space: dict[str, Domain], on_fixed: Mapping[str, Conditions]
) -> dict[str, Domain]:
    undecided = [key for key, when in on_fixed.items() if when]
    unmet = []
    for key in undecided:
        if not all(all_conditions(space, key).values()):
            continue  # its `when` is refused later
        for other, values in on_fixed[key].items():
            verdicts = set()
            for point in _points_that_may_change(other, space, key):
                row = _valid_settings(settings, point, undecided)
                verdicts.add(_is_met(key, other, values, row))
            if len(verdicts) > 1:
                raise SettingError(
                    key,
                    f"search.space.{key} has a when on {other}, which changes with another "
                    "searched setting; name that one instead",
                )
            if False in verdicts:
                unmet.append(key)
    return without(space, unmet)


def _points_that_may_change(
    other: str, space: Mapping[str, Domain], key: str
) -> Iterator[dict[str, Any]]:
    """Points at which `key` exists, and among which the fixed setting `other` may differ."""
    chosen = {key: space[key].extremes()[0]}
    yield point_with(space, chosen)
    for varied, domain in space.items():
        may_change_it = varied in SET_DEFAULTS or setting_of(varied) == setting_of(other)
        if not may_change_it or not all(all_conditions(space, varied).values()):
            continue
        for value in domain.extremes():
            point = point_with(space, chosen | {varied: value})
            if key in point:
                yield point


def _valid_settings(settings: Flat, point: Flat, undecided: list[str]) -> Flat:
    """The settings at a point. One whose `when` is not met may not suit the others."""
    with suppress(SettingError):
        make_config({**settings, **point})
        return {**settings, **point}
    decided = {key: value for key, value in point.items() if key not in undecided}
    return {**settings, **decided}


def _is_met(key: str, other: str, values: tuple[Any, ...], settings: Flat) -> bool:
    flat = make_config(settings).flat()
    fixed = look_up(flat, other)
    if fixed is None and other not in (*flat, *OWN_FUNCTIONS):  # this model has no such setting
        return False
    typed = list(values)
    for value in values:
        with _only_errors_of(other, key):
            typed.append(look_up(make_config({**settings, other: value}).flat(), other))
    return fixed in typed
