"""`model.name: timm:NAME`: one of timm's networks, with a new last layer."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capsweep.errors import InputError
from capsweep.formatting import one_line
from capsweep.models.geometry import ImageShape, format_size
from capsweep.models.normalisation import recalibrate
from capsweep.models.settings import TIMM
from capsweep.models.timm_library import (
    Normalising,
    input_channels,
    library_with,
    with_published_weights,
)
from capsweep.models.timm_settings import TimmSettings

_HEAD_LR_FACTOR = 10


class TimmClassifier(Normalising):
    """A frozen network stays in evaluation mode."""

    def __init__(self, shape: ImageShape, settings: TimmSettings, name: str) -> None:
        super().__init__()
        timm = library_with(name, "model.name", settings.pretrained)
        channels = input_channels(shape.channels)
        how: dict[str, Any] = {"in_chans": channels, "num_classes": shape.classes}
        if timm.get_pretrained_cfg(name).fixed_input_size:  # as a transformer, with its positions
            how["img_size"] = shape.sides
        self.network = _that_fits(timm, name, shape, how)
        if settings.pretrained:
            self.network = with_published_weights(timm, name, **how)
        self.normalise_as(self.network, channels)
        self.frozen = settings.frozen
        self.is_tuned = settings.pretrained and not settings.frozen
        self.network.requires_grad_(not self.frozen)
        self._head().requires_grad_(True)
        self.train()

    def lr_factors(self) -> dict[int, float]:
        """By a parameter's id. A new last layer must learn faster than pretrained ones may."""
        if not self.is_tuned:
            return {}
        return {id(weights): _HEAD_LR_FACTOR for weights in self._head().parameters()}

    def _head(self) -> nn.Module:
        heads = self.network.get_classifier()  # a distilled network has two
        return nn.ModuleList(heads) if isinstance(heads, tuple) else heads

    def train(self, mode: bool = True) -> "TimmClassifier":
        super().train(mode)
        self.network.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalised(images))

    def recalibrate(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Recompute batch statistics as the other models do, so that short runs compare fairly."""
        if not self.frozen:
            recalibrate(self, batches)


@torch.no_grad()
def _that_fits(timm: Any, name: str, shape: ImageShape, how: dict[str, Any]) -> Any:
    """The network with random weights, once an image has been through it."""
    try:
        network = timm.create_model(name, **how).eval()
        network(torch.zeros(1, how["in_chans"], *shape.sides))
    except Exception as error:  # timm asserts, and torch raises
        published = timm.get_pretrained_cfg(name).input_size[1:]
        raise InputError(
            f"{TIMM}{name} cannot take images of size {format_size(shape.size)} "
            f"({one_line(error, 200)}). It was published for a data.size of "
            f"{format_size(published)}"
        ) from None
    return network
