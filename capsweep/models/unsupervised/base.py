"""What training, probes and logging need of a model that sees no labels.

Shapes: B images, M parts, C channels, h and w a template's sides.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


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
