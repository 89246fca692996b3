"""EM routing: Hinton et al. 2018, Procedure 1, with the fixes of Gritzman 2019."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.connectivity import expected_support
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import IterativeLayer
from capsweep.models.settings import EmSettings
from capsweep.models.votes.base import Votes


class EmRouting(IterativeLayer):
    """Gritzman's three fixes: variances have a floor, for a parent with one child; the assigned
    data is divided by its mean; and parents at all positions compete for a part.
    """

    def __init__(self, shape: LayerShape, settings: EmSettings) -> None:
        super().__init__(shape, settings)
        self.mean_data = expected_support(shape)
        self.beta_a = nn.Parameter(torch.zeros(shape.parents, 1))
        self.beta_u = nn.Parameter(torch.zeros(shape.parents, 1))

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        rounds, dimensions, z = self.settings.iterations, self.shape.pose**2, self.uniform_PKIJ
        for step in range(1, rounds + 1):
            support, mean, variance, _ = votes.moments(active_HWIB, z)
            variance = variance + self.settings.extra_variance
            log_volume_PJB = 0.5 * variance.log().sum((2, 3))
            cost = (dimensions * self.beta_u + log_volume_PJB) * support / self.mean_data
            logits_PJB = self.settings.inverse_temperature * step / rounds * (self.beta_a - cost)
            if step < rounds:
                of_parent = F.logsigmoid(logits_PJB) - log_volume_PJB
                z = self.compete(votes.distance(mean, -0.5 / variance) + of_parent[:, None, None])
        return logits_PJB, mean
