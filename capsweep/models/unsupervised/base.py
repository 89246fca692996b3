"""What the models that see no labels share, and what training, probes and logging need of them.

Shapes: B images, M parts, C channels, h and w a template's sides.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_COLUMNS = 16
_BORDER = 0.3
_HUES = ("E69F00", "56B4E9", "009E73", "F0E442", "0072B2", "D55E00", "CC79A7", "FFFFFF")


class Terms(NamedTuple):
    """[B] tensors in nats. The loss is `-likelihood + beta * kl + penalty`."""

    likelihood: Tensor
    kl: Tensor
    penalty: Tensor


class Unsupervised(nn.Module, ABC):
    """Takes NCHW images in [0, 1]."""

    @abstractmethod
    def terms(self, images: Tensor) -> Terms:
        """The objective's terms, from one draw of the latents."""

    @abstractmethod
    def latents(self, images: Tensor) -> dict[str, Tensor]:
        """Deterministic [B, features] inputs for linear probes; "all" is always among them."""

    @abstractmethod
    def pictures(self, images: Tensor) -> dict[str, Tensor]:
        """[3, height, width] mosaics in [0, 1]."""


class PartBased(Unsupervised):
    """A model that draws images with posed templates."""

    @abstractmethod
    def parts(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Deterministic presences [B, M] and poses [B, M, 2, 3].

        A pose maps template to image coordinates: x right, y down, the edges at -1 and 1.
        """

    @abstractmethod
    def templates(self) -> Tensor:
        """[M, C, h, w]: each part alone on black."""


def pixel_likelihood(images: Tensor, means: Tensor, noise: float) -> Tensor:
    """[B] log-densities of images whose pixels are normal about `means`."""
    constant = images[0].numel() * (math.log(noise) + LOG_ROOT_TWO_PI)
    return (images - means).square().sum((1, 2, 3)) * (-0.5 / noise**2) - constant


def palette(count: int) -> Tensor:
    """[count, 3]: Okabe and Ito's colours, with white for their black. Past eight they repeat."""
    colours = []
    for number in range(count):
        hue = _HUES[number % len(_HUES)]
        colours.append(list(bytes.fromhex(hue)))
    return torch.tensor(colours) / 255


def mosaic(*groups_NCHW: Tensor) -> Tensor:
    """[3, height, width], on the CPU. Each group starts a new row.

    Images that have neither one nor three channels are shown as their mean, in grey.
    """
    columns = min(_COLUMNS, max(map(len, groups_NCHW)))
    rows = []
    for group in groups_NCHW:
        tiles = group if group.shape[1] == 3 else group.mean(1, keepdim=True).expand(-1, 3, -1, -1)
        spare = -len(tiles) % columns
        tiles = F.pad(tiles.detach().cpu().clamp(0, 1), (1, 0, 1, 0, 0, 0, 0, spare), value=_BORDER)
        rows += [torch.cat(list(row), 2) for row in tiles.split(columns)]
    return F.pad(torch.cat(rows, 1), (0, 1, 0, 1), value=_BORDER)


class Accelerated(nn.Module):
    """A tensor that Adam moves `lr_factor` times as fast as the weights. Call it for its value."""

    def __init__(self, initial: Tensor, lr_factor: float) -> None:
        super().__init__()
        self.lr_factor = lr_factor
        self.scaled = nn.Parameter(initial / lr_factor)

    def forward(self) -> Tensor:
        return self.scaled * self.lr_factor


class Tied(nn.Module):
    """`count` tensors, each a common value plus its own, so that idle ones follow the rest."""

    def __init__(self, initial: Tensor, count: int, jitter: float, lr_factor: float) -> None:
        super().__init__()
        self.common = Accelerated(initial, lr_factor)
        self.own = Accelerated(jitter * torch.randn(count, *initial.shape), lr_factor)

    def forward(self) -> Tensor:
        return self.common() + self.own()
