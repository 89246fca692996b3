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
from capsweep.models.votes.factored import FactoredVotes, window_product
from capsweep.models.votes.fused_kernels import IMAGES, rate_votes, score_votes, sum_votes
from capsweep.models.votes.fused_products import OPTIONS, pose_gradients, weight_gradients

_HAS_FLOAT64_DOT = not triton.__version__.startswith("3.4.")  # torch 2.8's has none


class FusedVotes(FactoredVotes):
    """The mean under a z that the batch shares is one matrix product, so it is left to torch."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        if z.ndim == 4 and z.dtype == torch.float64 and not _HAS_FLOAT64_DOT:
            z = z[..., None].expand(*z.shape, active_HWIB.shape[-1])
        active_HWIB = active_HWIB.contiguous()
        z = z.contiguous()
        support_PJB = None
        if z.ndim == 4 and torch.is_grad_enabled():
            support_PJB = window_product(z.flatten(1, 2).mT, active_HWIB, self.window)
        return VoteMoments(*_Moments.apply(*self._layer(), active_HWIB, z, support_PJB))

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
        """Under each image's own z, those of the poses, weights and, unless raw, `active` and z.

        Each tile of images has sums of its own, which needs no atomics and so repeats exactly.
        """
        poses = self.poses
        weights = self.weights
        d_poses = torch.empty_like(poses)
        d_weights = z.new_empty(self.tiles, len(z), *weights.shape)
        d_active = d_z = z.new_empty(1)
        if active is not None:
            d_active = torch.empty_like(active)
            d_z = torch.empty_like(z)
        score_votes[poses.shape[:3].numel(), self.tiles](
            *(z if active is None else active, poses, z, weights, *form, offset),
            *(d_active, d_poses, d_z, d_weights, *self.sizes),
            **self.tile,
            RAW=active is None,
            num_warps=1 if poses.shape[3] <= 4 else 4,  # with one, a thread holds a whole vote
        )
        return d_poses, d_weights.sum((0, 1)), d_active, d_z

    def products(
        self, active: Tensor, z_PKIJ: Tensor, linear: Tensor, square: Tensor
    ) -> tuple[Tensor, ...]:
        """The same four gradients under a shared z, of Σ a·z·(linear·v + square·v²)."""
        poses = self.poses
        height, width, parts, pose, _, batch = poses.shape
        positions, offsets, _, parents = z_PKIJ.shape
        weights_KICJQ = self.weights.transpose(2, 3).contiguous()
        coefficients = torch.stack([square, linear], 1).view(positions, 2, parents * pose, -1)
        precision = "tf32" if torch.backends.cuda.matmul.allow_tf32 else "ieee"
        options = {**OPTIONS, "POSE": pose, "PRECISION": precision}
        side = OPTIONS["SIDE"]
        part_tiles = triton.cdiv(parts * pose, side)

        d_poses = torch.empty_like(poses)
        shares = torch.empty_like(poses)
        pose_gradients[height * width, part_tiles, triton.cdiv(pose * batch, side)](
            *(active, poses, z_PKIJ, weights_KICJQ, coefficients, d_poses, shares, *self.sizes),
            **options,
        )
        d_active = shares.sum((3, 4))

        d_weights = poses.new_empty(positions, *weights_KICJQ.shape)
        shares = torch.empty_like(d_weights)
        repeated = active.repeat(1, 1, 1, pose)
        transposed = coefficients.mT.contiguous()
        weight_gradients[positions * offsets, part_tiles, triton.cdiv(parents * pose, side)](
            *(repeated, poses, z_PKIJ, weights_KICJQ, transposed, d_weights, shares, *self.sizes),
            **options,
        )
        return d_poses, d_weights.sum(0).transpose(2, 3), d_active, shares.sum((3, 5))


class _Moments(torch.autograd.Function):
    """Under a shared z it is also given the support, only so that torch differentiates that sum."""

    @staticmethod
    def forward(
        ctx: Any,
        poses: Tensor,
        weights: Tensor,
        window: Window,
        active: Tensor,
        z: Tensor,
        support: Tensor | None,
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
        linear = (scale * d_mean).contiguous()
        launch = _Launch(poses, weights, ctx.window)
        if z.ndim == 5:
            form = [mean, linear, quadratic]
            d_poses, d_weights, d_active, d_z = launch.gradients(
                active, z, form, offset.contiguous()
            )
            return d_poses, d_weights, None, d_active, d_z, None
        # The same quadratic, about zero and not about the mean.
        bend = quadratic * mean
        constant = offset + ((bend - linear) * mean).sum((2, 3))
        d_poses, d_weights, d_active, d_z = launch.products(active, z, linear - 2 * bend, quadratic)
        return d_poses, d_weights, None, d_active, d_z, constant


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
