"""Routing uncertainty: De Sousa Ribeiro et al. 2020, Algorithm 1."""

from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.priors import PRIORS
from capsweep.models.routing.base import GAUSSIAN_ENTROPY, CapsuleLayer, length_logit
from capsweep.models.settings import UncertainSettings
from capsweep.models.votes.base import Votes


class UncertainRouting(CapsuleLayer):
    """One draw of the connections serves the whole batch, so there is nothing to iterate."""

    def __init__(self, shape: LayerShape, settings: UncertainSettings) -> None:
        super().__init__(shape, settings)
        concentrations = settings.concentrations(shape.index)
        connections = PRIORS[settings.prior](shape, settings.normalise_over, *concentrations)
        self.connections: nn.Module = connections
        self.expected_support = connections.expected_support

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        """Equations 12 and 13."""
        if self.settings.activation == "norm":
            _, mean = votes.mean(active_HWIB, self.connections())
            return length_logit(mean), mean
        support, mean, _, log_variance = votes.moments(active_HWIB, self.connections())
        entropy_PJB = 0.5 * log_variance + GAUSSIAN_ENTROPY
        return -support / self.expected_support * entropy_PJB - 1, mean
