"""Dynamic routing: Sabour et al. 2017, Procedure 1."""

import torch
from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import CapsuleLayer, length_logit, truncated_normal
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import DynamicSettings


class _Squashing(CapsuleLayer):
    """A capsule's length is its activation. Each layer squashes the poses that it is given."""

    uses_activations = False

    @staticmethod
    def _as_capsules(active: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        return length_logit(poses).sigmoid(), squash(poses)

    def _prepare(self, poses_HWDIB: Tensor) -> Tensor:
        return squash(poses_HWDIB)


class DynamicRouting(_Squashing):
    """With matrices for poses, and parents at all positions competing for a part."""

    def __init__(self, shape: LayerShape, settings: DynamicSettings) -> None:
        super().__init__(shape, settings)
        # Squashing squares a short length, so small votes would die out within two layers.
        self.gain = 5 / float(self.links.uniform().square().sum(1).mean().sqrt())

    def _matrices(self) -> Tensor:
        return self.gain * self.weights

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        s = votes.sum(votes.uniform)
        v = []
        for _ in range(self.settings.iterations - 1):
            v.append(squash(s))
            b = votes.agreement(sum(v[1:], v[0]))  # the agreements so far, added up
            s = votes.sum(votes.softmax_over_parents(b))
        return length_logit(s), s


class AuthorsDynamicRouting(_Squashing):
    """As released: poses are vectors, each position has its own matrices, and s has a bias."""

    def __init__(self, shape: LayerShape, settings: DynamicSettings) -> None:
        super().__init__(shape, settings)
        self.bias = nn.Parameter(torch.full((shape.pose**2, shape.parents, 1), 0.1))

    def _matrix_sizes(self) -> tuple[int, ...]:
        shape = self.shape
        entries = self.settings.pose_entries(shape.index)
        return shape.window.area, shape.parts, shape.parents, entries, shape.pose**2

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        return truncated_normal(sizes, 0.1)

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        s = votes.sum(1 / self.shape.parents) + self.bias
        v = []
        for _ in range(self.settings.iterations - 1):
            v.append(squash(s))
            b = votes.agreement(sum(v[1:], v[0]))
            s = votes.sum(votes.softmax_over_types(b)) + self.bias
        return length_logit(s), s


def squash(poses: Tensor) -> Tensor:
    """Equation 1, for [..., D, J, B]."""
    logit = length_logit(poses)
    return poses * (logit.sigmoid() * (-0.5 * logit).exp())
