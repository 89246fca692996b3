"""Inverted dot-product attention routing: Tsai et al. 2020, Procedure 1."""

import math

import torch
from torch import Tensor, nn

from capsweep.models.capsnet import CapsNet, Grids
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import CapsuleLayer
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import InvertedAttentionSettings

_EPSILON = 1e-5


class InvertedAttentionRouting(CapsuleLayer):
    """Capsules have poses alone. A class's logit is a linear function of its pose."""

    uses_activations = False

    def __init__(self, shape: LayerShape, settings: InvertedAttentionSettings) -> None:
        super().__init__(shape, settings)
        self.primary_norm = PoseNorm(shape.pose) if shape.index == 0 else nn.Identity()
        self.norm = PoseNorm(shape.pose)
        if shape.is_last:
            self.readout = nn.Parameter(torch.randn(shape.pose, shape.pose, 1) / shape.pose)

    def _prepare(self, poses_HWDIB: Tensor) -> Tensor:
        return self.primary_norm(poses_HWDIB)

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        p = self.norm(votes.sum(votes.uniform))  # what parents that start at zero give
        for _ in range(self.settings.iterations - 1):
            r = votes.softmax_over_parents(votes.agreement(p / self.shape.pose))
            p = self.norm(votes.sum(r))
        return self._logits(p), p

    def _logits(self, poses: Tensor) -> Tensor:
        if self.shape.is_last:
            return (poses * self.readout.view(-1, 1, 1)).sum(1, keepdim=True)
        return torch.zeros_like(poses[:, :1])


class AuthorsInvertedAttention(InvertedAttentionRouting):
    """As released, with whole windows. It takes one round; `ConcurrentCapsNet` repeats them."""

    def __init__(self, shape: LayerShape, settings: InvertedAttentionSettings) -> None:
        super().__init__(shape, settings)
        if shape.is_last:
            nn.init.uniform_(self.readout, -1 / shape.pose, 1 / shape.pose)
            self.readout_bias = nn.Parameter(torch.zeros(1))

    def _matrix_sizes(self) -> tuple[int, ...]:
        return self.shape.window.area, *super()._matrix_sizes()[1:]

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        offsets, parts, parents, rows, _ = sizes
        return math.sqrt(parents / (rows * offsets * parts)) * torch.randn(sizes)

    def route(self, votes: LayerVotes, earlier: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`earlier` is this layer's poses from the round before, as it returned them."""
        r: Tensor | float = 1 / self.shape.parents
        if earlier is not None:
            p = earlier.flatten(3, 4).flatten(0, 1).transpose(1, 2)
            r = votes.softmax_over_types(votes.agreement(p / self.shape.pose))
        p = self.norm(votes.sum(r))
        return self._logits(p) + (self.readout_bias if self.shape.is_last else 0), p


class ConcurrentCapsNet(CapsNet):
    """Each later round updates all layers at once, from the poses of the round before."""

    def _route(self, active: Tensor, poses: Tensor) -> list[Grids]:
        grids = super()._route(active, poses)
        depth = len(self.layers)
        for left in reversed(range(1, self.settings.iterations)):  # type: ignore[attr-defined]
            # A change rises by one layer a round, so a lower one could not reach the classes.
            for index in reversed(range(max(0, depth - left), depth)):
                grids[index + 1] = self._layer(index, *grids[index], grids[index + 1][1])
        return grids


class PoseNorm(nn.Module):
    """Layer normalisation of each pose in [..., D, J, B]."""

    def __init__(self, pose: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(pose, pose, 1))
        self.bias = nn.Parameter(torch.zeros(pose, pose, 1))

    def forward(self, poses: Tensor) -> Tensor:
        centred = poses - poses.mean(-3, keepdim=True)
        scale = (centred.square().mean(-3, keepdim=True) + _EPSILON).rsqrt()
        return torch.addcmul(self.bias.view(-1, 1, 1), centred * scale, self.weight.view(-1, 1, 1))
