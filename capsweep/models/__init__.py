"""Models by name. torch is imported when one is built, so that studies are checked quickly."""

import importlib
from typing import TYPE_CHECKING, Any

from capsweep.models import catalog

if TYPE_CHECKING:
    from torch import nn

    from capsweep.models.routing.own import Capsules, Routing

__all__ = ["Capsules", "Routing", "build"]


def build(name: str, *, channels: int, size: int, classes: int, **settings: Any) -> "nn.Module":
    """Build a model for `channels` × `size` × `size` images.

    `name` is a shipped model's, or an import path such as `my_package.models:build`.
    Raises `ValueError`, naming the value, for settings that cannot work.
    """
    model = catalog.find(name)
    return model.build(*model.check(channels, size, classes, settings))


def __getattr__(name: str) -> Any:
    if name in ("Capsules", "Routing"):
        return getattr(importlib.import_module("capsweep.models.routing.own"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
