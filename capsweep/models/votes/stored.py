"""Formed votes that are all that the backward pass keeps. Shapes are those of `base.py`.

Autograd would keep two or three more tensors of the votes' size at every round of routing.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.votes.base import VARIANCE_FLOOR, VoteMoments
from capsweep.models.votes.literal import FormedVotes


class StoredVotes(FormedVotes):
    """The mean and the agreement are linear in the votes, so they keep nothing else as it is."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        support, share = self._shares(active_HWIB, z)
        mean, variance = _Moments.apply(self.formed_PKIJQRB, share)
        variance = variance + VARIANCE_FLOOR
        return VoteMoments(support, mean, variance, variance.log().mean((2, 3)))

    def distance(self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor) -> Tensor:
        return _Distance.apply(self.formed_PKIJQRB, centres_PJQRB, precisions_PJQRB)


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, votes: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        mean = (share * votes).sum((1, 2))
        ctx.save_for_backward(votes, share, mean)
        return mean, (votes - _each(mean)).square_().mul_(share).sum((1, 2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_mean: Tensor, d_variance: Tensor) -> tuple[Tensor, Tensor]:
        votes, share, mean = ctx.saved_tensors
        missing = 1 - share.sum((1, 2))  # zero, unless a parent's support is below the floor
        d_mean = d_mean - 2 * d_variance * mean * missing
        centred = votes - _each(mean)
        slope = torch.addcmul(_each(d_mean), centred, _each(d_variance))
        d_share = centred.mul_(slope).sum((4, 5), keepdim=True)
        d_share += _each((d_mean * mean).sum((2, 3), keepdim=True))
        d_votes = slope.sub_(_each(0.5 * d_mean)).mul_(2 * share)
        return d_votes, d_share


class _Distance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, votes: Tensor, centres: Tensor, precisions: Tensor) -> Tensor:
        ctx.save_for_backward(votes, centres, precisions)
        return (votes - _each(centres)).square_().mul_(_each(precisions)).sum((4, 5))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_PKIJB: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        votes, centres, precisions = ctx.saved_tensors
        centred = votes - _each(centres)
        weighted = centred * d_PKIJB[:, :, :, :, None, None]
        d_precisions = centred.mul_(weighted).sum((1, 2))
        d_votes = weighted.mul_(_each(2 * precisions))
        return d_votes, -d_votes.sum((1, 2)), d_precisions


def _each(of_parents: Tensor) -> Tensor:
    """To broadcast over a parent's votes."""
    return of_parents[:, None, None]
