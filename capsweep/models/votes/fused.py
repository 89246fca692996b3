"""`resources.triton`: votes that are made again wherever they are needed, and never stored.

Shapes are those of `base.py`.
"""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.geometry import Window
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, VoteMoments
from capsweep.models.votes.factored import FactoredVotes
from capsweep.models.votes.fused_kernels import IMAGES, rate_votes, score_votes, sum_votes


class FusedVotes(FactoredVotes):
    """The mean under a z that the batch shares is one matrix product, so it is left to torch."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        return VoteMoments(
            *_Moments.apply(*self._layer(), active_HWIB.contiguous(), z.contiguous())
        )

    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return self.moments(active_HWIB, z)[:2] if z.ndim == 5 else super().mean(active_HWIB, z)

    def agreement(self, targets_PJQRB: Tensor) -> Tensor:
        zeros = targets_PJQRB.new_zeros(targets_PJQRB.shape)
        return _Scores.apply(*self._layer(), zeros, targets_PJQRB.contiguous(), zeros)

    def distance(self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor) -> Tensor:
        centres = centres_PJQRB.contiguous()
        precisions = precisions_PJQRB.contiguous()
        return _Scores.apply(*self._layer(), centres, torch.zeros_like(centres), precisions)

    def _layer(self) -> tuple[Tensor, Tensor, Window]:
        return self.poses_HWICRB.contiguous(), self.all_weights().contiguous(), self.window


class _Launch:
    """One layer's sizes, and launches of the kernels with them. Without `active` they are raw.

    A `form` is a quadratic in a vote for each parent: its centre, and its two coefficients.
    """

    def __init__(self, poses: Tensor, weights: Tensor, window: Window) -> None:
        height, width, parts, pose, _, batch = poses.shape
        rows, columns = window.positions((height, width))
        positions = rows * columns
        parents = weights.shape[2]
        self.poses = poses
        self.weights = weights
        self.tiles = triton.cdiv(batch, IMAGES)
        self.sizes = (width, *window.sides, window.stride, rows, columns, parts, parents, batch)
        self.tile = {"POSE": pose, "WIDE": triton.next_power_of_2(pose), "IMAGES": IMAGES}
        self.PJB = (positions, parents, batch)
        self.PJQRB = (positions, parents, pose, pose, batch)
        self.PKIJB = (positions, window.area, parts, parents, batch)
        self.by_parent = (positions * parents, self.tiles)

    def sums(self, active: Tensor | None, z: Tensor) -> tuple[Tensor, ...]:
        outputs = tuple(map(self.poses.new_empty, (self.PJB, self.PJQRB, self.PJQRB, self.PJB)))
        sum_votes[self.by_parent](
            *(z if active is None else active, self.poses, z, self.weights, *outputs, *self.sizes),
            **self.tile,
            SUPPORT_FLOOR=SUPPORT_FLOOR,
            VARIANCE_FLOOR=VARIANCE_FLOOR,
            PER_IMAGE=z.ndim == 5,
            RAW=active is None,
        )
        return outputs

    def scores(self, form: list[Tensor]) -> Tensor:
        scores = self.poses.new_empty(self.PKIJB)
        rate_votes[self.by_parent](
            self.poses, self.weights, *form, scores, *self.sizes, **self.tile
        )
        return scores

    def gradients(
        self, active: Tensor | None, z: Tensor, form: list[Tensor], offset: Tensor
    ) -> tuple[Tensor, ...]:
        """The gradients of the poses, the weights and, unless raw, `active` and z.

        Each tile of images has sums of its own, which needs no atomics and so repeats exactly.
        """
        poses = self.poses
        weights = self.weights
        per_image = z.ndim == 5
        d_poses = torch.empty_like(poses)
        d_weights = z.new_empty(self.tiles, len(z), *weights.shape)
        d_active = d_z = z.new_empty(1)
        if active is not None:
            d_active = torch.empty_like(active)
            d_z = z.new_empty(z.shape if per_image else (self.tiles, *z.shape))
        score_votes[poses.shape[:3].numel(), self.tiles](
            *(z if active is None else active, poses, z, weights, *form, offset),
            *(d_active, d_poses, d_z, d_weights, *self.sizes),
            **self.tile,
            PER_IMAGE=per_image,
            RAW=active is None,
        )
        return d_poses, d_weights.sum((0, 1)), d_active, d_z if per_image else d_z.sum(0)


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, poses: Tensor, weights: Tensor, window: Window, active: Tensor, z: Tensor
    ) -> tuple[Tensor, ...]:
        outputs = _Launch(poses, weights, window).sums(active, z)
        ctx.save_for_backward(poses, weights, active, z, *outputs[:3])
        ctx.window = window
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        """With respect to a vote's weight, the gradient is a quadratic in that vote."""
        poses, weights, active, z, support, mean, variance = ctx.saved_tensors
        d_support, d_mean, d_variance, d_log_variance = d_outputs
        scale = support.clamp_min(SUPPORT_FLOOR).reciprocal()[:, :, None, None]
        of_log = d_log_variance[:, :, None, None] / (poses.shape[3] ** 2 * variance)
        quadratic = (scale * (d_variance + of_log)).contiguous()
        offset = d_support - (quadratic * (variance - VARIANCE_FLOOR)).sum((2, 3))
        d_poses, d_weights, d_active, d_z = _Launch(poses, weights, ctx.window).gradients(
            active, z, [mean, (scale * d_mean).contiguous(), quadratic], offset.contiguous()
        )
        return d_poses, d_weights, None, d_active, d_z


class _Scores(torch.autograd.Function):
    """Σ linear·(v − centre) + quadratic·(v − centre)², for every vote v."""

    @staticmethod
    def forward(ctx: Any, poses: Tensor, weights: Tensor, window: Window, *form: Tensor) -> Tensor:
        ctx.save_for_backward(poses, weights, *form)
        ctx.window = window
        return _Launch(poses, weights, window).scores(list(form))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        poses, weights, centre, linear, quadratic = ctx.saved_tensors
        launch = _Launch(poses, weights, ctx.window)
        d_scores = d_scores.contiguous()
        total, first, second, _ = launch.sums(None, d_scores)
        d_layer = launch.gradients(None, d_scores, [centre, linear, quadratic], total)[:2]
        total = total[:, :, None, None]
        centred = first - centre * total
        d_centre = -linear * total - 2 * quadratic * centred if ctx.needs_input_grad[3] else None
        d_quadratic = second - centre * (first + centred) if ctx.needs_input_grad[5] else None
        return *d_layer, None, d_centre, centred, d_quadratic
