"""A user's own loss and augmentation: importing them, and their arguments as settings."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from capsweep import reads
from capsweep.errors import InputError
from capsweep.fields import Settings, argument_fields, own_settings
from capsweep.study.keys import AUGMENT, LOSS, is_argument
from capsweep.study.schema import Config
from capsweep.user_code import Sources, cached_until_edited, import_own

_KINDS = {AUGMENT: "augmentation", LOSS: "loss"}
_INPUTS = {AUGMENT: ("images",), LOSS: ("logits", "labels")}


@dataclass(frozen=True)
class OwnFunction:
    """`settings` has the arguments that can be set, and `arguments` their names in the function."""

    function: Callable[..., Any]
    sources: Sources
    settings: type[Settings]
    arguments: dict[str, str]  # by dotted setting

    def changed(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of these dotted settings that are its own, unless they repeat a default."""
        changed = {}
        for key, value in settings.items():
            section, _, rest = key.partition(".")
            name = rest.partition(".")[0]
            if f"{section}.{name}" not in self.arguments:
                continue
            field = self.settings.model_fields[name]
            if rest != name or field.is_required() or value != to_jsonable_python(field.default):
                changed[key] = value
        return changed

    def bound(self, config: Config) -> Callable[..., Any]:
        """The function with the config's arguments. It records the files that it reads."""
        values = {}
        for key, value in self.changed(config.arguments).items():
            values[key.partition(".")[2]] = value
        keywords = {}
        checked = self.settings.model_validate(values)
        for key, argument in self.arguments.items():
            keywords[argument] = getattr(checked, key.partition(".")[2])
        reads.note_settings(self.sources.path, values.values())
        return partial(_recorded, self.sources.path, self.function, keywords)

    def files_read(self) -> dict[str, str]:
        """In this process so far. Of its own module, only what the function needs counts."""
        sources = self.sources
        name = sources.path.partition(":")[2].partition(".")[0]
        files = reads.files_read(sources.path, sources.root, name)
        module = reads.name_of(sources.path, str(sources.files[0]), sources.root)
        return files | {module: sources.digest}


def _recorded(
    path: str, function: Callable[..., Any], keywords: dict[str, Any], *inputs: Any
) -> Any:
    with reads.recording(path):
        return function(*inputs, **keywords)


def find_function(key: str, path: Any) -> OwnFunction:
    """The function that `train.loss` or `data.augment` names. Raises `InputError`."""
    if not isinstance(path, str) or ":" not in path:
        rule = "should be none, or an import path such as my_module:function"
        if key == LOSS:
            rule += ". For the spread or the margin loss, set model.loss"
        raise InputError(f"{key} is {path!r}, but {rule}")
    return _imported(f"{key} {path}")


def own_functions(config: Config) -> dict[str, OwnFunction]:
    """By the setting that names them."""
    paths = {AUGMENT: config.data.augment, LOSS: config.train.loss}
    return {key: find_function(key, path) for key, path in paths.items() if path}


@cached_until_edited
def _imported(key_and_path: str) -> OwnFunction:
    key, _, path = key_and_path.partition(" ")
    function, sources = import_own(path, _KINDS[key], alone=True)
    fields = {}
    arguments = {}
    for argument, field in argument_fields(_further_parameters(key, path, function)).items():
        name = _setting_name(key, argument)
        if _can_be_set(name, field):
            fields[name] = field
            arguments[f"{key.partition('.')[0]}.{name}"] = argument
        elif field[1] is ...:
            raise InputError(
                f"the argument {argument} of the {_KINDS[key]} {path} needs a default, or must be "
                "a number, text, a boolean or a list"
            )
    return OwnFunction(function, sources, own_settings(Settings, fields), arguments)


def _further_parameters(key: str, path: str, function: Any) -> list[inspect.Parameter]:
    """Those after the images, or after the logits and the labels."""
    inputs = _INPUTS[key]
    rule = f"the {_KINDS[key]} {path} should be a function of ({', '.join(inputs)})"
    if isinstance(function, type):
        raise InputError(f"{rule}, but is a class. Name an instance of it")
    if not callable(function):
        raise InputError(rule)
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, AttributeError):  # a type that is imported only for type checkers
        signature = inspect.signature(function)
    except ValueError:  # compiled code
        return []
    try:
        taken = signature.bind_partial(*inputs).arguments
    except TypeError:
        raise InputError(f"{rule}, but takes ({', '.join(signature.parameters)})") from None
    further = []
    for parameter in signature.parameters.values():
        if parameter.name not in taken and parameter.kind != parameter.POSITIONAL_ONLY:
            further.append(parameter)
    return further


def _setting_name(key: str, argument: str) -> str:
    """`gamma` is `train.gamma`. Since `train.beta` is taken, `beta` is `train.loss_beta`."""
    section, _, prefix = key.partition(".")
    if is_argument(f"{section}.{argument}") and not hasattr(Settings, argument):
        return argument
    return f"{prefix}_{argument}"


def _can_be_set(name: str, field: tuple[Any, Any]) -> bool:
    """Whether a study file can hold its values, which it cannot for a tensor or a function."""
    kind, default = field
    try:
        if default is not ...:
            json.dumps(to_jsonable_python(default), allow_nan=False)
        own_settings(Settings, {name: (kind, default)})
    except Exception:  # pydantic has many kinds
        return False
    return not isinstance(default, dict)
