"""What may precede the primary capsules in place of the paper's one convolution."""

import inspect
import itertools
import math

import torch
from torch import Tensor, nn

from capsweep.errors import InputError
from capsweep.models.baselines import convolution
from capsweep.models.geometry import ImageShape, Sides, format_size
from capsweep.models.pretrained import PretrainedStem
from capsweep.models.settings import FITTED, TIMM, CapsuleSettings
from capsweep.user_code import import_own


class DeepStem(nn.Sequential):
    """The paper's convolution and padded 3×3 ones. The filters double where the grid halves."""

    def __init__(self, channels: int, settings: CapsuleSettings) -> None:
        window, padding = settings.windows()[0]
        strides = settings.stem_strides
        filters = []
        for done in range(len(strides) + 1):
            filters.append(math.ceil(settings.widths[0] / math.prod(strides[done:])))
        layers = convolution(channels, filters[0], window.stride, window.kernel, padding)
        for sizes, stride in zip(itertools.pairwise(filters), strides, strict=True):
            layers += [nn.ReLU(inplace=True), *convolution(*sizes, stride)]
        super().__init__(*layers, nn.ReLU(inplace=True))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.clone(memory_format=torch.channels_last))


class FittedStem(nn.Sequential):
    """The stages that the settings choose for images of this shape."""

    def __init__(self, shape: ImageShape, settings: CapsuleSettings) -> None:
        channels = shape.channels
        layers: list[nn.Module] = []
        for stage in settings.fitted_stages(shape.sides):
            layers += _activated(channels, stage.filters, stage.stride)
            if stage.is_residual:
                layers.append(_Residual(stage.filters))
            channels = stage.filters
        super().__init__(*layers)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.clone(memory_format=torch.channels_last))


class _Residual(nn.Module):
    def __init__(self, filters: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_activated(filters, filters), *_activated(filters, filters))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.body(maps)


def _activated(channels: int, filters: int, stride: int = 1) -> list[nn.Module]:
    return [*convolution(channels, filters, stride), nn.ReLU(inplace=True)]


def build_stem(shape: ImageShape, settings: CapsuleSettings) -> tuple[nn.Module, int, Sides]:
    """The stem, the number of its feature maps, and their height and width."""
    if settings.stem == FITTED:
        return FittedStem(shape, settings), settings.widths[0], settings.grid(shape.sides)
    if settings.stem_strides:
        return DeepStem(shape.channels, settings), settings.widths[0], settings.grid(shape.sides)
    if settings.stem.startswith(TIMM):
        pretrained = PretrainedStem(shape, settings)
        return pretrained, pretrained.features, pretrained.grid
    return _build_own_stem(shape, settings)


def _build_own_stem(shape: ImageShape, settings: CapsuleSettings) -> tuple[nn.Module, int, Sides]:
    build = import_own(settings.stem, "stem")[0]
    offered = {"channels": shape.channels, "size": shape.size, "filters": settings.widths[0]}
    wanted = inspect.signature(build).parameters
    if not any(one.kind is one.VAR_KEYWORD for one in wanted.values()):
        offered = {name: value for name, value in offered.items() if name in wanted}
    stem = build(**offered)
    if not isinstance(stem, nn.Module):
        raise InputError(f"the stem {settings.stem} should return a torch module")
    modes = {module: module.training for module in stem.modules()}
    with torch.no_grad():
        maps = stem.eval()(torch.zeros(2, shape.channels, *shape.sides))
    for module, mode in modes.items():
        module.training = mode
    if not isinstance(maps, Tensor) or maps.ndim != 4:
        got = list(maps.shape) if isinstance(maps, Tensor) else type(maps).__name__
        raise InputError(
            f"the stem {settings.stem} should give [batch, features, height, width] maps, not {got}"
        )
    smallest = settings.smallest_input(first=1)
    _, features, height, width = maps.shape
    if min(height, width) < smallest:
        raise InputError(
            f"the stem {settings.stem} gives maps of size {format_size((height, width))} at size "
            f"{format_size(shape.size)}, and the capsule layers need {smallest}"
        )
    return stem, features, (height, width)
