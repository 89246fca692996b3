"""A line of the catalogue: how to check a model's settings and build it."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from capsweep.errors import InputError
from capsweep.fields import explain_error
from capsweep.models.geometry import ImageShape, Size
from capsweep.models.settings import ModelSettings
from capsweep.user_code import Sources

if TYPE_CHECKING:
    from torch import nn

Builder = Callable[[ImageShape, Any], "nn.Module"]


@dataclass(frozen=True)
class Model:
    """`train` holds the model's own defaults for settings under `train`.

    `over_recipes` gives defaults that a recipe does not replace, from the settings by dotted name.
    """

    summary: str
    settings: type[ModelSettings]
    build: Builder
    train: Mapping[str, Any] = field(default_factory=dict)
    supervised: bool = True
    sources: Sources | None = None  # of a user's own model
    form: Literal["ours", "authors"] | None = None  # of a rival routing method
    over_recipes: Callable[[Mapping[str, Any]], dict[str, Any]] = field(default=lambda _: {})

    def check(
        self, channels: int, size: Size, classes: int, settings: Mapping[str, Any]
    ) -> tuple[ImageShape, ModelSettings]:
        """The arguments of `build`, or an `InputError` that names the bad value."""
        try:
            shape = ImageShape(channels=channels, size=size, classes=classes)
            checked = self.settings.model_validate(settings)
            checked.check_fit(shape)
        except ValidationError as error:
            raise InputError(explain_error(error, self.settings.model_fields)[1]) from None
        except ValueError as error:
            raise InputError(str(error)) from None
        return shape, checked


def deferred(path: str, *more: Any) -> Builder:
    """A class under `capsweep.models`, which is imported when a model is built."""
    return lambda shape, settings: _resolve(path)(shape, settings, *more)


def on_backbone(
    layer: str | Callable[..., Any], primary: str | None = None, net: str = "capsnet:CapsNet"
) -> Builder:
    """The capsule backbone with this routing layer: a class, or its path as for `deferred`.

    `primary` is a function in `authors_primary.py`, for what `stem: conv` means in this model.
    """

    def build(shape: ImageShape, settings: Any) -> "nn.Module":
        make_layer = _resolve(layer) if isinstance(layer, str) else layer
        make_primary = _resolve(f"authors_primary:{primary}") if primary else None
        return _resolve(net)(shape, settings, make_layer, make_primary)

    return build


def probed(path: str) -> Builder:
    """A model under `capsweep.models.unsupervised`, with linear probes on its latents."""

    def build(shape: ImageShape, settings: Any) -> "nn.Module":
        model = _resolve(f"unsupervised.{path}")(shape, settings)
        return _resolve("unsupervised.probed:Probed")(shape, model)

    return build


def _resolve(path: str) -> Any:
    return pkgutil.resolve_name(f"capsweep.models.{path}")
