"""The table of shipped models, and users' models by import path."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError, create_model

from capsweep.errors import InputError, suggestion
from capsweep.models.geometry import ImageShape
from capsweep.models.settings import ModelSettings, UncertainSettings
from capsweep.models.sources import Sources, find_sources
from capsweep.problems import describe

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Model:
    """How to check a model's settings and build it."""

    summary: str
    settings: type[ModelSettings]
    build: Callable[[ImageShape, Any], "nn.Module"]
    sources: Sources | None = None  # of a user's own model

    def check(
        self, channels: int, size: int, classes: int, settings: Mapping[str, Any]
    ) -> tuple[ImageShape, ModelSettings]:
        """The arguments of `build`, or an `InputError` that names the bad value."""
        try:
            shape = ImageShape(channels=channels, size=size, classes=classes)
            checked = self.settings.model_validate(settings)
            checked.check_fit(shape)
        except ValidationError as error:
            raise InputError(describe(error, self.settings.model_fields)[1]) from None
        except ValueError as error:
            raise InputError(str(error)) from None
        return shape, checked


def _deferred(path: str) -> Callable[[ImageShape, Any], "nn.Module"]:
    return lambda shape, settings: pkgutil.resolve_name(path)(shape, settings)


MODELS = {
    "uncertain": Model(
        "CapsNet with routing uncertainty (De Sousa Ribeiro et al. 2020)",
        UncertainSettings,
        _deferred("capsweep.models.uncertain:UncertainCapsNet"),
    ),
}


def find(name: object) -> Model:
    """A shipped model, or the one that a `module:function` path names."""
    if isinstance(name, str) and ":" in name:
        return _imported(name)
    if not isinstance(name, str) or name not in MODELS:
        raise InputError(
            f"unknown model {name!r}. {suggestion(str(name), MODELS)} "
            "Name your own as my_package.models:build."
        )
    return MODELS[name]


@functools.cache
def _imported(path: str) -> Model:
    """The function's keyword arguments, other than the image's shape, become its settings."""
    if path.startswith("__main__:"):
        raise InputError(f"workers cannot import {path}; move the model to a module of its own")
    try:
        function = pkgutil.resolve_name(path)
        parameters = inspect.signature(function, eval_str=True).parameters
        sources = find_sources(path.partition(":")[0])
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"cannot import the model {path}: {type(error).__name__}: {error}. "
            "Its module must be installed, or lie in the current folder, beside the study file, "
            "or in one of the study's model_folders."
        ) from None
    if not parameters.keys() >= ImageShape.model_fields.keys():
        raise InputError(f"the model {path} must take the arguments channels, size and classes")
    fields: dict[str, Any] = {
        key: (
            _type_of(parameter),
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for key, parameter in parameters.items()
        if key not in ImageShape.model_fields
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
    try:
        settings = create_model("OwnSettings", __base__=ModelSettings, **fields)
        settings.model_json_schema()
    except Exception as error:
        raise InputError(
            f"the settings of the model {path} must be numbers, text, booleans or lists: {error}"
        ) from None
    return Model(
        path,
        settings,
        lambda shape, checked: function(**dict(shape), **dict(checked)),
        sources,
    )


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float | str) else Any
