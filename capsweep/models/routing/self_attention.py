"""Efficient-CapsNet's self-attention routing: Mazzia, Salvetti and Chiaberge 2021."""

import torch
from torch import Tensor, nn

from capsweep.models.efficient_settings import EfficientSettings
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import CapsuleLayer, he_normal
from capsweep.models.routing.operations import LayerVotes

_SQUARE_FLOOR = 1e-12


class SelfAttentionRouting(CapsuleLayer):
    """A part favours the parents for which its vote agrees with all votes, in one pass.

    Poses are vectors, and a capsule's length is its activation. Each layer squashes the poses that
    it is given. As released, agreements are divided by the root of the parents' size.
    """

    uses_activations = False

    def __init__(self, shape: LayerShape, settings: EfficientSettings) -> None:
        super().__init__(shape, settings)
        voters = shape.window.area * shape.parts
        self.log_priors = nn.Parameter(torch.zeros(voters, shape.parents))

    @staticmethod
    def _as_capsules(active: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        return _squashed_length(_length(poses)), squash(poses)

    def _prepare(self, poses_HWDIB: Tensor) -> Tensor:
        return squash(poses_HWDIB)

    def _matrix_sizes(self) -> tuple[int, ...]:
        shape = self.shape
        entries = self.settings.pose_entries(shape.index)
        return shape.window.area, shape.parts, shape.parents, entries, shape.pose**2

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        return he_normal(sizes, fan_in=torch.Size(sizes[:-1]).numel())

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        attention = votes.agreement(votes.sum(1.0)) / self.shape.pose
        coupled = votes.sum(votes.softmax_over_types(attention))
        # The priors may be negative, which `votes.sum` cannot take.
        s = coupled + (votes.formed() * self.log_priors[:, None, :, None]).sum(1)
        length = _length(s)
        return length + _squashed_length(length).log(), s  # the squashed length's logit


def squash(poses: Tensor) -> Tensor:
    """For [..., D, J, B]."""
    length = _length(poses)
    return poses * (_squashed_length(length) / length)


def _length(poses: Tensor) -> Tensor:
    return (poses.square().sum(-3, keepdim=True) + _SQUARE_FLOOR).sqrt()


def _squashed_length(length: Tensor) -> Tensor:
    return -torch.expm1(-length)
