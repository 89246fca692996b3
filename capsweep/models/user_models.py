"""Users' own models and routing methods, named by import path."""

import functools
import importlib
import inspect
import sys
import typing
from dataclasses import replace
from typing import Any

from capsweep.errors import InputError, nearest
from capsweep.fields import argument_fields, own_settings
from capsweep.models.entry import Model, on_backbone
from capsweep.models.geometry import ImageShape
from capsweep.models.optional_methods import check_methods, own_members
from capsweep.models.settings import CapsuleSettings, ModelSettings
from capsweep.user_code import cached_until_edited, import_own

_LAYER_MODULE = "capsweep.models.routing.base"
_OWN_MODULE = "capsweep.models.routing.own"
_OF_A_LAYER = ("shape", "settings", "terms", "links", "weights", "noise", "form", "training")


@cached_until_edited
def imported_model(path: str) -> Model:
    found, sources = import_own(path, "model")
    try:
        if _is_routing(found):
            return replace(routing_model(found, path), sources=sources)
        settings = own_settings(ModelSettings, _argument_fields(found, path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the settings of the model {path} must be numbers, text, booleans or lists: {error}"
        ) from None

    def build(shape: ImageShape, given: ModelSettings) -> Any:
        try:
            return found(**dict(shape), **dict(given))
        except TypeError as error:
            if shape.height == shape.width:
                raise
            raise InputError(
                f"the model {path} cannot be built for size={shape.size}, which is the height "
                f"and width of images that are not square: {error}"
            ) from error

    return Model(path, settings, build, sources=sources)


def routing_model(kind: Any, path: str = "") -> Model:
    """The backbone with a subclass of `CapsuleLayer` or of `Routing`."""
    path = path or kind.__name__
    if not _is_routing(kind):
        raise InputError(f"{path} is not a subclass of CapsuleLayer or Routing")
    own = importlib.import_module(_OWN_MODULE)
    is_layer = issubclass(kind, own.CapsuleLayer)
    base = own.CapsuleLayer if is_layer else own.Routing
    if inspect.getattr_static(kind, "route") is base.route:
        near = [name for name in vars(kind) if nearest(name, ("route", "routing", "forward"))]
        hint = f"; is {near[0]} meant to be that?" if near else ""
        arguments = "votes" if is_layer else "parts, votes"
        raise InputError(f"the routing method {path} needs a method route({arguments}){hint}")
    fields = _class_fields(kind, base)
    if is_layer:
        for name in own_members(kind):
            if name in _OF_A_LAYER or (name in fields and hasattr(base, name)):
                raise InputError(f"rename {kind.__name__}.{name}, as CapsuleLayer uses that name")
    layer = kind if is_layer else functools.partial(own.OwnRouting, kind=kind)
    return Model(path, own_settings(CapsuleSettings, fields), on_backbone(layer))


def check_model_class(path: str) -> None:
    """Raise `InputError` for a method with wrong arguments, if that shows without building."""
    found, _ = import_own(path, "model")
    if _is_routing(found):
        importlib.import_module(_OWN_MODULE).check_signatures(found)
    elif isinstance(found, type):
        check_methods(found)


def _is_routing(found: Any) -> bool:
    """A routing method has had to import its base class, so no other model waits for torch."""
    if not isinstance(found, type) or _LAYER_MODULE not in sys.modules:
        return False
    own = importlib.import_module(_OWN_MODULE)
    return issubclass(found, own.CapsuleLayer | own.Routing)


def _class_fields(kind: type, base: type) -> dict[str, Any]:
    """Annotated attributes that have a default. They may give the backbone other defaults."""
    inherited = typing.get_type_hints(base)
    fields = {}
    for name, hint in typing.get_type_hints(kind, include_extras=True).items():
        if name in inherited or name.startswith("_") or not hasattr(kind, name):
            continue
        if typing.get_origin(hint) is not typing.ClassVar:
            fields[name] = (hint, getattr(kind, name))
    return fields


def _argument_fields(function: Any, path: str) -> dict[str, Any]:
    """The keyword arguments other than the image's shape."""
    parameters = inspect.signature(function, eval_str=True).parameters if callable(function) else {}
    if not parameters.keys() >= ImageShape.model_fields.keys():
        raise InputError(f"the model {path} must take the arguments channels, size and classes")
    further = [one for key, one in parameters.items() if key not in ImageShape.model_fields]
    return argument_fields(further)
