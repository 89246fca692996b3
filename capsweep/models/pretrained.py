"""`model.stem: timm:NAME`: the first stages of a pretrained network."""

from typing import Any

import torch
from torch import Tensor

from capsweep.errors import InputError
from capsweep.formatting import listed
from capsweep.models.geometry import ImageShape, Sides, format_size
from capsweep.models.settings import TIMM, CapsuleSettings
from capsweep.models.timm_library import (
    Normalising,
    input_channels,
    library_with,
    with_published_weights,
    without_pretrained_weights,
)

__all__ = ["PretrainedStem", "without_pretrained_weights"]


class PretrainedStem(Normalising):
    """Batch statistics stay as they were published, also when the weights are tuned."""

    def __init__(self, shape: ImageShape, settings: CapsuleSettings) -> None:
        super().__init__()
        name = settings.stem.removeprefix(TIMM)
        timm = library_with(name, "model.stem")
        channels = input_channels(shape.channels)
        how: dict[str, Any] = {"features_only": True, "in_chans": channels}
        whole = timm.create_model(name, **how).eval()
        with torch.no_grad():
            stages = whole(torch.zeros(1, channels, *shape.sides))
        self.channels_last = getattr(whole, "output_fmt", None) == "NHWC"
        if self.channels_last:
            stages = [maps.movedim(3, 1) for maps in stages]
        grids = [(maps.shape[2], maps.shape[3]) for maps in stages]
        stage = _stage(grids, shape, settings)
        self.features = stages[stage].shape[1]
        self.grid = grids[stage]
        self.frozen = settings.stem_frozen
        how["out_indices"] = [whole.feature_info.out_indices[stage]]
        self.network = with_published_weights(timm, name, **how)
        timm.layers.freeze_batch_norm_2d(self.network)
        self.requires_grad_(not self.frozen).train()
        self.normalise_as(whole, channels)

    def train(self, mode: bool = True) -> "PretrainedStem":
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor) -> Tensor:
        (maps,) = self.network(self.normalised(images))
        return maps.movedim(3, 1) if self.channels_last else maps


def _stage(grids: list[Sides], shape: ImageShape, settings: CapsuleSettings) -> int:
    """The stage that was asked for, or else the deepest whose maps are large enough."""
    smallest = settings.smallest_input(first=1)
    fitting = [stage for stage, grid in enumerate(grids) if min(grid) >= smallest]
    if fitting and settings.stem_stage is None:
        return fitting[-1]
    if settings.stem_stage in fitting:
        return settings.stem_stage
    sizes = [format_size(grid) for grid in grids]
    message = (
        f"at size {format_size(shape.size)}, the stages of {settings.stem} from 0 give maps of "
        f"size {listed(sizes, 20)}, and the capsule layers need {smallest}. Raise data.size"
    )
    if fitting:
        message += f", or set model.stem_stage to {fitting[-1]} or less"
    raise InputError(message)
