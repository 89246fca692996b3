"""Convolutional networks to compare capsules with."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.geometry import ImageShape
from capsweep.models.normalisation import recalibrate
from capsweep.models.settings import CnnSettings, PooledCnnSettings, ResNetSettings


class _Baseline(nn.Sequential):
    """Its maps keep their channels innermost, which convolutions prefer on CPUs and GPUs alike."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.clone(memory_format=torch.channels_last))

    def kl(self) -> Tensor:
        return next(self.parameters()).new_zeros(())

    def recalibrate(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Recompute batch statistics as capsule networks do, so that short runs compare fairly."""
        recalibrate(self, batches)


class Cnn(_Baseline):
    """Stages of two 3×3 convolutions and a max-pool, then one hidden layer with dropout."""

    def __init__(self, shape: ImageShape, settings: CnnSettings) -> None:
        layers: list[nn.Module] = []
        channels = shape.channels
        height, width = shape.sides
        for filters in settings.filters:
            layers += [*convolution(channels, filters), nn.ReLU(inplace=True)]
            layers += [*convolution(filters, filters), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
            channels = filters
            height //= 2
            width //= 2
        super().__init__(
            *layers,
            nn.Flatten(),
            nn.Linear(channels * height * width, settings.hidden),
            nn.ReLU(inplace=True),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.hidden, shape.classes),
        )


class PooledCnn(_Baseline):
    """Padded convolutions and an average over positions, so that it follows a shifted image."""

    def __init__(self, shape: ImageShape, settings: PooledCnnSettings) -> None:
        layers: list[nn.Module] = []
        for index, sizes in enumerate(itertools.pairwise([shape.channels, *settings.filters])):
            stride = 2 if index + 1 in settings.downsample else 1
            kernel = 5 if index == 0 else 3
            layers += [*convolution(*sizes, stride, kernel, kernel // 2), nn.ReLU(inplace=True)]
        pooled = (nn.AdaptiveAvgPool2d(1), nn.Flatten())
        super().__init__(*layers, *pooled, nn.Linear(settings.filters[-1], shape.classes))


class ResNet(_Baseline):
    """He et al. 2016, section 4.2: three stages, with shortcuts that have no parameters."""

    def __init__(self, shape: ImageShape, settings: ResNetSettings) -> None:
        channels = settings.base_filters
        layers = [*convolution(shape.channels, channels), nn.ReLU(inplace=True)]
        for stage in range(3):
            filters = settings.base_filters * 2**stage
            for _ in range(settings.blocks):
                layers.append(_Block(channels, filters))
                channels = filters
        pooled = (nn.AdaptiveAvgPool2d(1), nn.Flatten())
        super().__init__(*layers, *pooled, nn.Linear(channels, shape.classes))


class _Block(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.added = filters - channels
        self.stride = 2 if self.added else 1
        first = convolution(channels, filters, self.stride)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *convolution(filters, filters))

    def forward(self, maps: Tensor) -> Tensor:
        shortcut = maps
        if self.added:
            shortcut = F.pad(maps[:, :, ::2, ::2], [0, 0, 0, 0, 0, self.added])
        return (self.body(maps) + shortcut).relu_()


class Convolution(nn.Conv2d):
    """`nn.Conv2d`, except that a strided 1×1 convolution subsamples its input first.

    With AVX2 and fewer than eight channels, last in memory, torch's own corrupts the heap.
    """

    def forward(self, input: Tensor) -> Tensor:
        step = self.stride[0]
        if self.kernel_size != (1, 1) or step == 1:
            return super().forward(input)
        picked = F.pad(input, [int(self.padding[0])] * 4)[..., ::step, ::step]
        return F.conv2d(picked, self.weight, self.bias)


def convolution(
    channels: int, filters: int, stride: int = 1, kernel: int = 3, padding: int = 1
) -> list[nn.Module]:
    """A convolution and its batch normalisation."""
    layer = Convolution(channels, filters, kernel, stride, padding, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return [layer, nn.BatchNorm2d(filters)]
