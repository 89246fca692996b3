"""The base class and field types of all settings, and their errors as sentences.

A `#:` comment above or after a setting gives its meaning. `make docs` puts it in docs/settings.md.
"""

import inspect
import re
from collections.abc import Iterable
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    create_model,
)

from capsweep.errors import suggestion
from capsweep.formatting import format_value


class Mark(Flag):
    """What other code must know of a setting. It goes in the setting's outermost `Annotated`."""

    SAME_STEP = auto()  # runs that differ in it can share a CUDA graph
    SWITCH = auto()  # they can if it is on in both, or off in both
    SAME_MODEL = auto()  # the trained model does not depend on it
    LOADING = auto()  # `load_splits` reads it, so trials that differ in it cannot be compared
    NOT_SEARCHED = auto()  # they cannot be compared for another reason
    OWN_FILES = auto()  # how a user's files are read; the images' digest shows any effect
    MAPPING = auto()  # it has keys of its own, as in data.tests.scans.path
    NEEDS_LABELS = auto()  # unsupervised models refuse it
    UNBOUNDED = auto()  # it takes pixels outside 0 to 1, so models that draw images refuse it
    WARP = auto()  # it imitates a change of viewpoint, which a table's notes must say


class Settings(BaseModel):
    """Immutable; refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    @cache
    def marked(cls, marks: Mark, prefix: str = "") -> tuple[str, ...]:
        """The names of the settings that have any of these marks."""
        names = []
        for name, field in cls.model_fields.items():
            if any(isinstance(one, Mark) and one & marks for one in field.metadata):
                names.append(prefix + name)
        return tuple(names)

    @classmethod
    def in_step(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The part of the values that decides which operations a training step runs."""
        deciding = {}
        for name, value in values.items():
            if name in cls.marked(Mark.SAME_STEP):
                continue
            deciding[name] = bool(value) if name in cls.marked(Mark.SWITCH) else value
        return deciding


_Base = TypeVar("_Base", bound=Settings)


def own_settings(base: type[_Base], fields: dict[str, Any]) -> type[_Base]:
    """The settings of a user's code, from types and defaults. Raises for a type that none has."""
    settings = create_model("OwnSettings", __base__=base, **fields)
    settings.model_json_schema()
    return settings


def argument_fields(parameters: Iterable[inspect.Parameter]) -> dict[str, Any]:
    """The type and the default of each named argument, as `own_settings` takes them."""
    fields = {}
    for parameter in parameters:
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (_type_of(parameter), default)
    return fields


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float | str) else Any


class SettingProblem(ValueError):
    """Raised by a validator of several settings, to name the one that should change."""

    def __init__(self, name: str, rule: str) -> None:
        super().__init__(rule)
        self.name = name


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def as_list(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def one_rule(rule: str) -> WrapValidator:
    """A validator that replaces the errors of a union's members by one message."""

    def checked(given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(given)
        except ValidationError:
            raise ValueError(rule) from None

    return WrapValidator(checked)


_NUMBER = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(gt=0, lt=2**31), _NUMBER]
Whole = Annotated[int, Field(ge=0, lt=2**32), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]


_GROUPED_DIGITS = r"[-+]?\d+([, '][\d.]+)+(e-?\d+)?"


def explain_error(
    error: ValidationError, known: Iterable[str], prefix: str = ""
) -> tuple[str, str]:
    """The dotted key of the first problem, and a sentence that names it and its value."""
    problem = error.errors()[0]
    path = [str(part) for part in problem["loc"] if not re.fullmatch(r"<\w+>", str(part))]
    value = problem["input"]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, SettingProblem):
        key = prefix + ".".join([*path, cause.name])
        if not isinstance(value, dict) or value.get(cause.name) is None:
            return key, f"{key}: {cause}"
        return key, f"{key} is {value[cause.name]!r}, but {cause}"
    key = prefix + ".".join(path)
    if problem["type"] == "extra_forbidden":
        known_keys = [prefix + name for name in known]
        return key, f"unknown setting {key}. {suggestion(key, known_keys)}"
    if problem["type"] == "missing":
        return key, f"{key} has no default; set it"
    rule = problem["msg"].removeprefix("Value error, ").replace(" after validation", "")
    rule = re.sub(r"^(Input|List|Value|String) should", "should", rule)
    rule = re.sub(r", (unable to|got a number).*", "", rule)
    sentence = f"{key} is {value!r}, but {rule}"
    wrong_type = problem["type"].endswith(("_type", "_parsing"))
    if wrong_type and re.fullmatch(_GROUPED_DIGITS, format_value(value)):
        sentence += ". Write numbers as 10000 or 0.01, and lists as [1, 2]"
    return key, sentence
