"""Equation 12 of De Sousa Ribeiro et al. 2020, without ever forming the votes.

A vote is V = M·W, and its weight is a·z. The sums of a·z, a·z·V and a·z·V² over a window each
split into a factor that depends on the image alone and one that depends on z and W alone,
so each is a matrix product per parent position.

Shapes: H, W part grid; P parent positions; K window offsets; I part types; J parent types;
C and R a pose's column and row; Q a vote's column; T pairs of columns; B batch.
The batch is innermost, so that one row of a window is a contiguous matrix.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from capsweep.models.geometry import Window
from capsweep.models.windows import window_product

VARIANCE_FLOOR = 1e-4  # keeps the entropy finite, and float32 accurate, where votes agree
SUPPORT_FLOOR = 1e-8  # for a parent whose parts are all inactive


class Moments(NamedTuple):
    """The Gaussian fitted to each parent's votes."""

    support_PJB: Tensor
    mean_PJQRB: Tensor
    variance_PJQRB: Tensor


def vote_free_moments(
    active_HWIB: Tensor, poses_HWICRB: Tensor, z_PKIJ: Tensor, weights_KIJCQ: Tensor, window: Window
) -> Moments:
    """`weights_KIJCQ` may have K = 1, to share the weights over the window."""
    height, width, _, pose, _, batch = poses_HWICRB.shape
    positions, _, _, parents = z_PKIJ.shape
    first_HWICRB, second_HWITRB = _PoseProducts.apply(active_HWIB, poses_HWICRB)

    z_PJKI = z_PKIJ.permute(0, 3, 1, 2).contiguous()
    weights_JQKIC = weights_KIJCQ.permute(2, 4, 0, 1, 3).contiguous()
    pairs_JQKIT = torch.cat(
        [
            weights_JQKIC[..., : pose - gap] * weights_JQKIC[..., gap:] * (2 if gap else 1)
            for gap in range(pose)
        ],
        dim=-1,
    )

    def weighted_sum(image_factor: Tensor, weight_factor: Tensor) -> Tensor:
        routed = z_PJKI[:, :, None, :, :, None] * weight_factor
        return window_product(
            routed.view(positions, parents * pose, -1),
            image_factor.view(height, width, -1, pose * batch),
            window,
        ).view(positions, parents, pose, pose, batch)

    support_PJB = window_product(z_PJKI.flatten(2), active_HWIB, window)
    scale = support_PJB.clamp_min(SUPPORT_FLOOR).reciprocal()[:, :, None, None]
    mean = weighted_sum(first_HWICRB, weights_JQKIC) * scale
    square = weighted_sum(second_HWITRB, pairs_JQKIT) * scale
    variance = torch.addcmul(square, mean, mean, value=-1).relu_() + VARIANCE_FLOOR
    return Moments(support_PJB, mean, variance)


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
