"""`model.stem: timm:NAME`: the first stages of a pretrained network."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from capsweep.errors import InputError, did_you_mean
from capsweep.formatting import listed, one_line
from capsweep.models.geometry import ImageShape, Sides, format_size
from capsweep.models.settings import TIMM, CapsuleSettings

_downloads = ContextVar("downloads", default=True)


@contextmanager
def without_pretrained_weights() -> Iterator[None]:
    """For building a model whose weights come from a checkpoint, or do not matter."""
    token = _downloads.set(False)
    try:
        yield
    finally:
        _downloads.reset(token)


class PretrainedStem(nn.Module):
    """Takes images in 0 to 1, and normalises them as the network's own training did.

    Batch statistics stay as they were published, also when the weights are tuned.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: ImageShape, settings: CapsuleSettings) -> None:
        super().__init__()
        timm = _timm(settings.stem)
        name = settings.stem.removeprefix(TIMM)
        channels = 3 if shape.channels == 1 else shape.channels  # grey is repeated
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
        try:
            self.network = timm.create_model(name, pretrained=_downloads.get(), **how)
        except Exception as error:  # the hub's client has many kinds
            raise InputError(f"cannot download the stem {name}: {one_line(error)}") from None
        timm.layers.freeze_batch_norm_2d(self.network)
        self.requires_grad_(not self.frozen).train()
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(whole.pretrained_cfg[key], dtype=torch.float32)
            if len(values) != channels:
                values = values.mean().repeat(channels)
            self.register_buffer(buffer, values.view(-1, 1, 1))

    def train(self, mode: bool = True) -> "PretrainedStem":
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.deviation
        (maps,) = self.network(images.contiguous(memory_format=torch.channels_last))
        return maps.movedim(3, 1) if self.channels_last else maps


def _timm(stem: str) -> Any:
    """The library, if it has weights of this name."""
    try:
        import timm
    except ImportError:
        raise InputError(f"the stem {stem} needs timm: pip install timm") from None
    name = stem.removeprefix(TIMM)
    tagged = timm.list_pretrained()
    if name not in tagged and name not in timm.list_models(pretrained=True, include_tags=False):
        alike = [one for one in tagged if one.startswith(name[:3])]
        hint = did_you_mean(name, alike) or "timm.list_pretrained() gives the names."
        raise InputError(f"model.stem is {stem}, but timm has no such pretrained model. {hint}")
    return timm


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
