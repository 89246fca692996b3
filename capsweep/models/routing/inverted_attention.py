"""Inverted dot-product attention routing: Tsai et al. 2020, Procedure 1."""

import torch
from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import IterativeLayer
from capsweep.models.settings import InvertedAttentionSettings
from capsweep.models.votes.base import Votes

_EPSILON = 1e-5


class InvertedAttentionRouting(IterativeLayer):
    """Capsules have poses alone. A class's logit is a linear function of its pose."""

    uses_activations = False

    def __init__(self, shape: LayerShape, settings: InvertedAttentionSettings) -> None:
        super().__init__(shape, settings)
        self.primary_norm = PoseNorm(shape.pose) if shape.index == 0 else nn.Identity()
        self.norm = PoseNorm(shape.pose)
        if shape.is_last:
            self.readout = nn.Parameter(torch.randn(shape.pose, shape.pose, 1) / shape.pose)

    def prepare(self, poses_HWICRB: Tensor) -> Tensor:
        return self.primary_norm(poses_HWICRB)

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        z = self.uniform_PKIJ  # what parents that start at zero give
        for step in range(1, self.settings.iterations + 1):
            support_PJB, mean = votes.mean(active_HWIB, z)
            poses = self.norm(mean * support_PJB[:, :, None, None])
            if step < self.settings.iterations:
                z = self.compete(votes.agreement(poses / self.shape.pose))
        if self.shape.is_last:
            return (poses * self.readout).sum((2, 3)), poses
        return torch.zeros_like(support_PJB), poses


class PoseNorm(nn.Module):
    """Layer normalisation of each pose in [..., Q, R, B]."""

    def __init__(self, pose: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(pose, pose, 1))
        self.bias = nn.Parameter(torch.zeros(pose, pose, 1))

    def forward(self, poses: Tensor) -> Tensor:
        centred = poses - poses.mean((-3, -2), keepdim=True)
        scale = (centred.square().mean((-3, -2), keepdim=True) + _EPSILON).rsqrt()
        return torch.addcmul(self.bias, centred * scale, self.weight)
