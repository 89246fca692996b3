"""Self-routing: Hahn et al. 2019, section 4."""

import math

import torch
from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import CapsuleLayer
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import SelfRoutingSettings
from capsweep.models.votes.base import SUPPORT_FLOOR

_MARGIN = 1e-6  # keeps the logit of an activation finite


class SelfRouting(CapsuleLayer):
    """Each part chooses among the parent types of a window from its own pose, in one pass."""

    router_spread = 0.1  # at the start

    def __init__(self, shape: LayerShape, settings: SelfRoutingSettings) -> None:
        super().__init__(shape, settings)
        links = self.weights.shape[:3]
        self.router = nn.Parameter(self.router_spread * torch.randn(*links, shape.pose**2))
        self.bias = nn.Parameter(torch.zeros(*links, 1))
        self.has_poses = not shape.is_last or bool(settings.reconstruction)
        if not self.has_poses:  # nothing reads them, so they have no parameters
            unused = self._parameters.pop("weights")
            self.register_buffer("weights", torch.zeros_like(unused), persistent=False)  # type: ignore[arg-type]

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        c = votes.softmax_over_types(self._each(self.router) @ votes.poses + self._each(self.bias))
        if self.has_poses:
            support, poses = votes.mean(c)
        else:
            support = (c * votes.activations).sum(1, keepdim=True)
            poses = torch.zeros_like(support).expand(-1, self.shape.pose**2, -1, -1)
        active = support / support.sum(2, keepdim=True).clamp_min(SUPPORT_FLOOR)
        return active.logit(_MARGIN), poses

    def _each(self, parameter: Tensor) -> Tensor:
        """[K or 1, I, ...] to [N, ...]."""
        return parameter.expand(self.shape.window.area, -1, -1, -1).flatten(0, 1)


class AuthorsSelfRouting(SelfRouting):
    """As released: poses are vectors, and the class layer has a router for each position."""

    router_spread = 0

    def _matrix_sizes(self) -> tuple[int, ...]:
        shape = self.shape
        return shape.window.area, shape.parts, shape.parents, shape.pose**2, shape.pose**2

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        bound = math.sqrt(6 / math.prod(sizes[2:]))
        return torch.empty(sizes).uniform_(-bound, bound)
