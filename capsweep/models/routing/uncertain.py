"""Routing uncertainty: De Sousa Ribeiro et al. 2020, Algorithm 1."""

from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.priors import PRIORS
from capsweep.models.routing.base import GAUSSIAN_ENTROPY, CapsuleLayer, length_logit
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import UncertainSettings


class UncertainRouting(CapsuleLayer):
    """One draw of the connections serves the whole batch, so there is nothing to iterate."""

    def __init__(self, shape: LayerShape, settings: UncertainSettings) -> None:
        super().__init__(shape, settings)
        self.links.over_parts = settings.normalise_over == "parts"
        concentrations = settings.concentrations(shape.index)
        connections = PRIORS[settings.prior](
            shape, settings.normalise_over, *concentrations, settings.share_connections
        )
        self.connections: nn.Module = connections
        self.expected_support = connections.expected_support

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        """Equations 12 and 13."""
        z = self.connections().flatten(1, 2)[..., None]
        if self.settings.activation == "norm":
            _, mean = votes.mean(z)
            return length_logit(mean), mean
        support, mean, _, log_variance = votes.moments(z)
        entropy = 0.5 * log_variance + GAUSSIAN_ENTROPY
        return support / -self.expected_support * entropy - 1, mean
