"""Users' own models and routing methods, named by import path."""

import functools
import inspect
import sys
import typing
from typing import Any

from pydantic import create_model

from capsweep.errors import InputError, nearest
from capsweep.models.entry import Model, on_backbone
from capsweep.models.geometry import ImageShape
from capsweep.models.optional_methods import check_methods
from capsweep.models.settings import CapsuleSettings, ModelSettings
from capsweep.user_code import cached_until_edited, import_own

_ROUTING_MODULE = "capsweep.models.routing.own"


@cached_until_edited
def imported_model(path: str) -> Model:
    found, sources = import_own(path, "model")
    own = sys.modules.get(_ROUTING_MODULE)  # a routing method has had to import it
    try:
        if own and isinstance(found, type) and issubclass(found, own.Routing):
            if inspect.getattr_static(found, "route") is own.Routing.route:
                near = [
                    name for name in vars(found) if nearest(name, ("route", "routing", "forward"))
                ]
                hint = f"; is {near[0]} meant to be that?" if near else ""
                raise InputError(
                    f"the routing method {path} needs a method route(parts, votes){hint}"
                )
            settings = _settings(CapsuleSettings, _class_fields(found, own.Routing))
            layer = functools.partial(own.OwnRouting, kind=found)
            return Model(path, settings, on_backbone(layer), sources=sources)
        settings = _settings(ModelSettings, _argument_fields(found, path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the settings of the model {path} must be numbers, text, booleans or lists: {error}"
        ) from None
    return Model(path, settings, lambda shape, s: found(**dict(shape), **dict(s)), sources=sources)


def check_model_class(path: str) -> None:
    """Raise `InputError` for a method with wrong arguments, if that shows without building."""
    found, _ = import_own(path, "model")
    if not isinstance(found, type):
        return
    own = sys.modules.get(_ROUTING_MODULE)
    if own and issubclass(found, own.Routing):
        own.check_signatures(found)
    else:
        check_methods(found)


def _settings(base: type[ModelSettings], fields: dict[str, Any]) -> type[ModelSettings]:
    settings = create_model("OwnSettings", __base__=base, **fields)
    settings.model_json_schema()
    return settings


def _class_fields(kind: type, base: type) -> dict[str, Any]:
    """Annotated attributes that have a default. They may give the backbone other defaults."""
    inherited = typing.get_type_hints(base)
    return {
        name: (hint, getattr(kind, name))
        for name, hint in typing.get_type_hints(kind, include_extras=True).items()
        if name not in inherited and not name.startswith("_") and hasattr(kind, name)
        if typing.get_origin(hint) is not typing.ClassVar
    }


def _argument_fields(function: Any, path: str) -> dict[str, Any]:
    """The keyword arguments other than the image's shape."""
    parameters = inspect.signature(function, eval_str=True).parameters if callable(function) else {}
    if not parameters.keys() >= ImageShape.model_fields.keys():
        raise InputError(f"the model {path} must take the arguments channels, size and classes")
    return {
        key: (
            _type_of(parameter),
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for key, parameter in parameters.items()
        if key not in ImageShape.model_fields
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, int | float | str) else Any
