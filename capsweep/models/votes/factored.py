"""Sums over votes as matrix products, for a z that the whole batch shares.

The sums of a·z, a·z·V and a·z·V² over a window each split into a factor that depends on the image
alone and one that depends on z and W alone, so each is a matrix product per parent position.
Shapes are those of `base.py`; T stands for pairs of columns.
"""

from typing import Any

import torch
from torch import Tensor

from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, Moments
from capsweep.models.votes.stored import StoredVotes
from capsweep.models.votes.windows import window_product


class FactoredVotes(StoredVotes):
    """Forms the votes only for what depends on both the image and the parent."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> Moments:
        if z.ndim == 5:
            return super().moments(active_HWIB, z)
        first_HWICRB, second_HWITRB = _PoseProducts.apply(active_HWIB, self.poses_HWICRB)
        weights_JQKIC = self._by_parent()
        pose = weights_JQKIC.shape[1]
        pairs_JQKIT = torch.cat(
            [
                weights_JQKIC[..., : pose - gap] * weights_JQKIC[..., gap:] * (2 if gap else 1)
                for gap in range(pose)
            ],
            dim=-1,
        )
        factors = [(first_HWICRB, weights_JQKIC), (second_HWITRB, pairs_JQKIT)]
        support, mean, square = self._averages(active_HWIB, z, factors)
        variance = torch.addcmul(square, mean, mean, value=-1).relu_() + VARIANCE_FLOOR
        return Moments(support, mean, variance, variance.log().mean((2, 3)))

    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        if z.ndim == 5:
            return super().mean(active_HWIB, z)
        first_HWICRB = (active_HWIB[:, :, :, None, None] * self.poses_HWICRB).contiguous()
        support, mean = self._averages(active_HWIB, z, [(first_HWICRB, self._by_parent())])
        return support, mean

    def _by_parent(self) -> Tensor:
        return self.weights_KIJCQ.permute(2, 4, 0, 1, 3).contiguous()

    def _averages(
        self, active_HWIB: Tensor, z_PKIJ: Tensor, factors: list[tuple[Tensor, Tensor]]
    ) -> list[Tensor]:
        """The support, then the weighted mean of each pair of image and weight factors."""
        pose, batch = self.poses_HWICRB.shape[-2:]
        z_PJKI = z_PKIJ.permute(0, 3, 1, 2).contiguous()
        support_PJB = window_product(z_PJKI.flatten(2), active_HWIB, self.window)
        scale = support_PJB.clamp_min(SUPPORT_FLOOR).reciprocal()[:, :, None, None]
        results = [support_PJB]
        for of_image, of_weights in factors:
            routed = (z_PJKI[:, :, None, :, :, None] * of_weights).flatten(3).flatten(1, 2)
            total = window_product(routed, of_image.flatten(4).flatten(2, 3), self.window)
            results.append(total.view(*z_PJKI.shape[:2], pose, pose, batch) * scale)
        return results


class _PoseProducts(torch.autograd.Function):
    """a·M[c] and a·M[c]·M[c + gap], ordered by gap.

    The backward pass is written out because autograd would pad every slice with zeros.
    """

    @staticmethod
    def forward(ctx: Any, active_HWIB: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        pose = poses.shape[3]
        first = (active_HWIB[:, :, :, None, None] * poses).contiguous()
        second = first.new_empty(*first.shape[:3], pose * (pose + 1) // 2, *first.shape[4:])
        for gap, block in enumerate(second.split(list(range(pose, 0, -1)), dim=3)):
            torch.mul(first[:, :, :, : pose - gap], poses[:, :, :, gap:], out=block)
        ctx.save_for_backward(active_HWIB, poses, first)
        return first, second

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_first: Tensor, d_second: Tensor) -> tuple[Tensor, Tensor]:
        active_HWIB, poses, first = ctx.saved_tensors
        pose = poses.shape[3]
        d_first, d_poses = d_first.clone(), torch.zeros_like(first)
        for gap, block in enumerate(d_second.split(list(range(pose, 0, -1)), dim=3)):
            d_first[:, :, :, : pose - gap].addcmul_(block, poses[:, :, :, gap:])
            d_poses[:, :, :, gap:].addcmul_(block, first[:, :, :, : pose - gap])
        d_poses.addcmul_(d_first, active_HWIB[:, :, :, None, None])
        return d_first.mul_(poses).sum((3, 4)), d_poses
