"""Parameters that Adam moves faster than the networks' weights, at one learning rate."""

import math

import torch
from torch import Tensor, nn

_TEMPLATE_PACE = 10.0


class Accelerated(nn.Module):
    """A learned tensor whose steps are `lr_factor` times as long. Call it for its value."""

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


class Shade(Accelerated):
    """Colours or opacities, between 0 and 1, from their initial logits."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits, _TEMPLATE_PACE)

    def forward(self) -> Tensor:
        return super().forward().sigmoid()


def smudges(parts: int, side: int) -> Tensor:
    """[parts, 1, side, side] logits of faint ovals, each at its own angle, to start from."""
    steps = torch.linspace(-1, 1, side)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    angles = torch.arange(parts).view(-1, 1, 1, 1) * math.pi / parts
    along = y * angles.cos() + x * angles.sin()
    across = x * angles.cos() - y * angles.sin()
    return (-3 * along.square() - 10 * across.square()).clamp(min=-5)
