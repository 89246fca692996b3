"""The Dirichlet posterior: De Sousa Ribeiro et al. 2020, Equations 9 to 11."""

import math

from torch import Tensor

from capsweep.models.priors.base import Connections
from capsweep.models.priors.gamma import dirichlet_kl, log_gamma


class DirichletConnections(Connections):
    """Parts at the edge have fewer parents, and those that no window reaches add no KL."""

    fused = False  # draw with the Triton kernel

    def start(self, initial: float) -> None:
        self.log_concentration = self.filled(math.log(initial))

    def draw(self) -> Tensor:
        return self.groups.softmax(log_gamma(self.log_concentration.view(self.shape), self.fused))

    def centre(self) -> Tensor:
        return self.groups.softmax(self.log_concentration.view(self.shape))

    def kl(self) -> Tensor:
        log_EIJ = self.log_concentration.view(self.shape)
        return dirichlet_kl(log_EIJ, self.prior, self.groups.total, self.groups.spread)
