"""Independent Beta connections: De Sousa Ribeiro et al. 2020, section 3.4."""

import math

import torch
from torch import Tensor

from capsweep.models.priors.base import Connections
from capsweep.models.priors.dirichlet import dirichlet_kl, log_gamma


class BetaConnections(Connections):
    """Nothing is normalised, so a part may feed many parents in full. The prior is Beta(c, c)."""

    fused = False  # draw with the Triton kernel

    def start(self, initial: float) -> None:
        self.log_on = self.filled(math.log(initial))
        self.log_off = self.filled(math.log(initial))
        self.expected_support = 0.5 * self.voters
        self.scale = 1.0

    def draw(self) -> Tensor:
        on, off = log_gamma(self._both(), self.fused)
        return (on - off).sigmoid()

    def centre(self) -> Tensor:
        return (self.log_on - self.log_off).sigmoid().view(self.shape)

    def kl(self) -> Tensor:
        return dirichlet_kl(self._both(), self.prior, lambda x: x.sum(0), lambda x: x)

    def _both(self) -> Tensor:
        return torch.stack([self.log_on, self.log_off]).view(2, *self.shape)
