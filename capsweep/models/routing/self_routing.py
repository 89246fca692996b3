"""Self-routing: Hahn et al. 2019, section 4."""

import torch
from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import CapsuleLayer
from capsweep.models.settings import SelfRoutingSettings
from capsweep.models.votes.base import SUPPORT_FLOOR, Votes
from capsweep.models.votes.literal import gather_windows

_MARGIN = 1e-6  # keeps the logit of an activation finite


class SelfRouting(CapsuleLayer):
    """Each part chooses among the parent types of a window from its own pose, in one pass."""

    def __init__(self, shape: LayerShape, settings: SelfRoutingSettings) -> None:
        super().__init__(shape, settings)
        links = self.weights.shape[:3]
        self.router = nn.Parameter(0.1 * torch.randn(*links, shape.pose**2))
        self.bias = nn.Parameter(torch.zeros(*links, 1))
        if shape.is_last:  # nothing reads the classes' poses, so they have no parameters
            unused = self._parameters.pop("weights")
            self.register_buffer("weights", torch.zeros_like(unused), persistent=False)  # type: ignore[arg-type]

    def compete(self, logits_PKIJB: Tensor) -> Tensor:
        return logits_PKIJB.softmax(3)

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        poses_PKIDB = gather_windows(votes.poses_HWICRB.flatten(3, 4), votes.window)
        z_PKIJB = self.compete(self.router @ poses_PKIDB + self.bias)
        support_PJB, mean = votes.mean(active_HWIB, z_PKIJB)
        active_PJB = support_PJB / support_PJB.sum(1, keepdim=True).clamp_min(SUPPORT_FLOOR)
        return active_PJB.logit(_MARGIN), mean
