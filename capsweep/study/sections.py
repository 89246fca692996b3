"""Checking the settings of one section, such as `data`, which come by dotted name."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from capsweep.data.settings import tests_by_name
from capsweep.errors import InputError
from capsweep.fields import Mark, Settings, explain_error
from capsweep.study.keys import OWN_FUNCTIONS, chooser_of, setting_of
from capsweep.study.space import DOMAIN_KEYS

Section = TypeVar("Section", bound=Settings)


class SettingError(InputError):
    """A bad setting. `key` lets the loader say where it was set."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def validate(schema: type[Section], section: str, settings: Mapping[str, Any]) -> Section:
    """Check the settings under one section."""
    values: dict[str, Any] = {}
    keys = [key for key in settings if key.startswith(f"{section}.")]
    for key in sorted(keys, key=lambda key: key.count(".")):  # whole lists before their items
        _, name, *index = key.split(".")
        if name not in schema.model_fields and _may_be_an_argument(key, settings):
            continue
        if index and setting_of(key) in OWN_FUNCTIONS:
            rule = f"write {setting_of(key)}: my_module:function, and its arguments under {section}"
            raise SettingError(key, f"unknown setting {key}: {rule}")
        if not index:
            values[name] = copy.deepcopy(settings[key])
            continue
        if name in schema.marked(Mark.MAPPING):
            _put(values, [name, *index], copy.deepcopy(settings[key]))
            continue
        if index[-1] in DOMAIN_KEYS:
            raise SettingError(key, f"unknown setting {key}: a range belongs under search.space")
        if name not in values and name in schema.model_fields:
            default = copy.deepcopy(schema.model_fields[name].default)
            values[name] = list(default) if isinstance(default, tuple) else default
        items = values.get(name)
        if not isinstance(items, list):
            raise SettingError(
                key, f"unknown setting {key}: {section}.{name} is not a list; give it one first"
            )
        if len(index) > 1 or index[0] not in map(str, range(len(items))):
            raise SettingError(
                key, f"unknown setting {key}: {section}.{name} has items 0 to {len(items) - 1}"
            )
        items[int(index[0])] = settings[key]
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise SettingError(*explain_error(error, schema.model_fields, f"{section}.")) from None


def _may_be_an_argument(key: str, settings: Mapping[str, Any]) -> bool:
    """Of this config's function, or of another that a search or the matrix chooses in its place."""
    chooser = chooser_of(key)
    return chooser in OWN_FUNCTIONS and chooser in settings


def _put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    """Set a value deep in a mapping, parts of which may have been given as a set's name."""
    for step in path[:-1]:
        inner = tree.get(step)
        if step == "tests":
            inner = tests_by_name(inner)
        if not isinstance(inner, dict):
            inner = {"name": inner} if inner else {}
        tree[step] = dict(inner)
        tree = tree[step]
    tree[path[-1]] = value
