"""Connections that are never drawn: the uniform control, and a folded model's."""

import torch
from torch import Tensor, nn

from capsweep.models.priors.base import Connections


class UniformConnections(Connections):
    """Every connection of a group has the same fixed weight."""

    z_EIJ: Tensor

    def start(self, initial: float) -> None:
        z_EIJ = self.groups.softmax(torch.zeros(self.shape, device="cpu"))
        self.register_buffer("z_EIJ", z_EIJ, persistent=False)

    def draw(self) -> Tensor:
        return self.z_EIJ

    def centre(self) -> Tensor:
        return self.z_EIJ

    def kl(self) -> Tensor:
        return self.z_EIJ.new_zeros(())


class FixedConnections(nn.Module):
    """A z that was computed once."""

    z_PKIJ: Tensor

    def __init__(self, z_PKIJ: Tensor) -> None:
        super().__init__()
        self.register_buffer("z_PKIJ", z_PKIJ.contiguous())

    def forward(self) -> Tensor:
        return self.z_PKIJ
