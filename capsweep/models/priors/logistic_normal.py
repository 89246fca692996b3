"""The logistic-normal posterior: De Sousa Ribeiro et al. 2020, Equation 8."""

import math

import torch
from torch import Tensor

from capsweep.models.priors.base import Connections
from capsweep.models.priors.gaussian import gaussian_kl


class LogisticNormalConnections(Connections):
    """A softmax of Gaussians. The concentration is the prior's precision, so 1 is the paper's."""

    def start(self, initial: float) -> None:
        self.mean = self.filled(0.0)
        self.log_deviation = self.filled(-0.5 * math.log(initial))

    def draw(self) -> Tensor:
        logits = self.mean + self.log_deviation.exp() * torch.randn_like(self.mean)
        return self.groups.softmax(logits.view(self.shape))

    def centre(self) -> Tensor:
        """The softmax of the means, since the mean of the softmax has no closed form."""
        return self.groups.softmax(self.mean.view(self.shape))

    def kl(self) -> Tensor:
        return gaussian_kl(self.mean, self.log_deviation, -0.5 * self.prior.log())
