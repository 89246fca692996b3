"""Models by name. torch is imported when one is built, so that studies are checked quickly."""

import importlib
from typing import TYPE_CHECKING, Any

from capsweep.models import catalog
from capsweep.models.geometry import Size

if TYPE_CHECKING:
    from torch import nn

    from capsweep.models.capsnet import Capsules
    from capsweep.models.routing.base import CapsuleLayer
    from capsweep.models.routing.check import check_routing
    from capsweep.models.routing.operations import LayerVotes
    from capsweep.models.routing.own import Routing

__all__ = ["CapsuleLayer", "Capsules", "LayerVotes", "Routing", "build", "check_routing"]
_MODULES = {
    "CapsuleLayer": "routing.base",
    "Capsules": "capsnet",
    "LayerVotes": "routing.operations",
    "Routing": "routing.own",
    "check_routing": "routing.check",
}


def build(name: str, *, channels: int, size: Size, classes: int, **settings: Any) -> "nn.Module":
    """Build a model for images of this `size`: the side of a square, or `(height, width)`.

    `name` is a shipped model's, or an import path such as `my_package.models:build`.
    Raises `ValueError`, naming the value, for settings that cannot work.
    """
    from capsweep.models.native.memory import keep_freed_memory

    keep_freed_memory()
    model = catalog.find(name)
    return model.build(*model.check(channels, size, classes, settings))


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
