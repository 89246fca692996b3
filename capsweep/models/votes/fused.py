"""`resources.triton`: the moments as Triton kernels, which keep each vote in registers.

Sizes are arguments, not constants, so one compilation serves every width. Shapes are those of
`base.py`; a tile is [Q or C, R, images], with the pose padded to a power of two.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.geometry import Window
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, Moments
from capsweep.models.votes.factored import FactoredVotes

IMAGES = 32  # in a tile
SIZES = ["size", "kernel", "stride", "side", "parts", "parents", "batch"]


class FusedVotes(FactoredVotes):
    """For a z that the batch shares; the rest is left to torch."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> Moments:
        if z.ndim == 5:
            return super().moments(active_HWIB, z)
        inputs = (active_HWIB, self.poses_HWICRB, z, self.all_weights())
        return Moments(*_Moments.apply(*(tensor.contiguous() for tensor in inputs), self.window))


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, active: Tensor, poses: Tensor, z: Tensor, weights: Tensor, window: Window
    ) -> tuple[Tensor, ...]:
        size, _, parts, pose, _, batch = poses.shape
        positions, parents = len(z), z.shape[3]
        ctx.sizes = (
            size,
            window.kernel,
            window.stride,
            window.positions(size),
            parts,
            parents,
            batch,
        )
        ctx.tile = {"POSE": pose, "WIDE": triton.next_power_of_2(pose), "IMAGES": IMAGES}
        support, log_variance = (poses.new_empty(positions, parents, batch) for _ in range(2))
        mean, variance = (poses.new_empty(positions, parents, pose, pose, batch) for _ in range(2))
        sum_votes[positions * parents, triton.cdiv(batch, IMAGES)](
            *(active, poses, z, weights, support, mean, variance, log_variance, *ctx.sizes),
            **ctx.tile,
            SUPPORT_FLOOR=SUPPORT_FLOOR,
            VARIANCE_FLOOR=VARIANCE_FLOOR,
        )
        ctx.save_for_backward(active, poses, z, weights, support, mean, variance)
        return support, mean, variance, log_variance

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        """With respect to a vote's weight, the gradient is a quadratic in that vote."""
        active, poses, z, weights, support, mean, variance = ctx.saved_tensors
        d_support, d_mean, d_variance, d_log_variance = d_outputs
        scale = support.clamp_min(SUPPORT_FLOOR).reciprocal()[:, :, None, None]
        of_log = d_log_variance[:, :, None, None] / (ctx.tile["POSE"] ** 2 * variance)
        quadratic = scale * (d_variance + of_log)
        offset = d_support - (quadratic * (variance - VARIANCE_FLOOR)).sum((2, 3))
        form = [tensor.contiguous() for tensor in (mean, scale * d_mean, quadratic, offset)]

        # Each tile of images has sums of its own, which needs no atomics and so repeats exactly.
        tiles = triton.cdiv(poses.shape[-1], IMAGES)
        d_active, d_poses = torch.empty_like(active), torch.empty_like(poses)
        d_z, d_weights = z.new_empty(tiles, *z.shape), z.new_empty(tiles, len(z), *weights.shape)
        score_votes[active[..., 0].numel(), tiles](
            *(active, poses, z, weights, *form, d_active, d_poses, d_z, d_weights, *ctx.sizes),
            **ctx.tile,
        )
        return d_active, d_poses, d_z.sum(0), d_weights.sum((0, 1)), None


@triton.jit
def _votes(  # type: ignore[no-untyped-def]
    poses, weights, part, link, images, batch, POSE: tl.constexpr, WIDE: tl.constexpr
):
    axis = tl.arange(0, WIDE)
    seen = (axis < POSE)[:, None] & (images < batch)[None, :]
    votes = tl.zeros((WIDE, WIDE, images.shape[0]), poses.dtype.element_ty)
    for c in tl.static_range(POSE):
        rows = (part * POSE + c) * POSE + axis
        column = tl.load(poses + rows[:, None] * batch + images[None, :], seen, 0.0)
        row = tl.load(weights + (link * POSE + c) * POSE + axis, axis < POSE, 0.0)
        votes += row[:, None, None] * column[None, :, :]
    return votes


@triton.jit
def _tile(images, batch, POSE: tl.constexpr, WIDE: tl.constexpr):  # type: ignore[no-untyped-def]
    """Where a pose's entries lie, from its start, and which of them exist."""
    column, row = tl.arange(0, WIDE)[:, None, None], tl.arange(0, WIDE)[None, :, None]
    places = (column * POSE + row) * batch + images[None, None, :]
    return places, (column < POSE) & (row < POSE) & (images < batch)[None, None, :]


@triton.jit(do_not_specialize=SIZES)
def sum_votes(  # type: ignore[no-untyped-def]
    active, poses, z, weights, support, mean, variance, log_variance,
    size, kernel, stride, side, parts, parents, batch,
    POSE: tl.constexpr, WIDE: tl.constexpr, IMAGES: tl.constexpr,
    SUPPORT_FLOOR: tl.constexpr, VARIANCE_FLOOR: tl.constexpr,
):  # fmt: skip
    """One program for each parent and tile of images."""
    parent = tl.program_id(0).to(tl.int64)
    position, images = parent // parents, tl.program_id(1) * IMAGES + tl.arange(0, IMAGES)
    total = tl.zeros((IMAGES,), poses.dtype.element_ty)
    first = tl.zeros((WIDE, WIDE, IMAGES), poses.dtype.element_ty)
    second = tl.zeros((WIDE, WIDE, IMAGES), poses.dtype.element_ty)
    for k in range(kernel * kernel):
        y, x = position // side * stride + k // kernel, position % side * stride + k % kernel
        for i in range(parts):
            part, link = (y * size + x) * parts + i, (k * parts + i) * parents + parent % parents
            share = tl.load(active + part * batch + images, images < batch, 0.0)
            share *= tl.load(z + position * kernel * kernel * parts * parents + link)
            votes = _votes(poses, weights, part, link, images, batch, POSE, WIDE)
            total += share
            first += share[None, None, :] * votes
            second += share[None, None, :] * votes * votes
    scale = (1 / tl.maximum(total, SUPPORT_FLOOR))[None, None, :]
    first *= scale
    second = second * scale - first * first
    second = tl.where(second < 0, 0, second) + VARIANCE_FLOOR
    places, exists = _tile(images, batch, POSE, WIDE)
    logs = tl.sum(tl.sum(tl.where(exists, tl.log(second), 0), 0), 0) / (POSE * POSE)
    tl.store(support + parent * batch + images, total, images < batch)
    tl.store(log_variance + parent * batch + images, logs, images < batch)
    tl.store(mean + parent * POSE * POSE * batch + places, first, exists)
    tl.store(variance + parent * POSE * POSE * batch + places, second, exists)


@triton.jit(do_not_specialize=SIZES)
def score_votes(  # type: ignore[no-untyped-def]
    active, poses, z, weights, centres, linears, quadratics, offsets,
    d_active, d_poses, d_z, d_weights,
    size, kernel, stride, side, parts, parents, batch,
    POSE: tl.constexpr, WIDE: tl.constexpr, IMAGES: tl.constexpr,
):  # fmt: skip
    """One program for each part and tile of images, which visits all of that part's parents."""
    part, tile = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    images, axis = tile * IMAGES + tl.arange(0, IMAGES), tl.arange(0, WIDE)
    places, exists = _tile(images, batch, POSE, WIDE)
    own_active = tl.load(active + part * batch + images, images < batch, 0.0)
    own_pose = tl.load(poses + part * POSE * POSE * batch + places, exists, 0.0)
    d_own_active, d_own_pose = tl.zeros_like(own_active), tl.zeros_like(own_pose)
    links = kernel * kernel * parts * parents
    for k in range(kernel * kernel):
        y, x = part // parts // size - k // kernel, part // parts % size - k % kernel
        inside = (y >= 0) & (x >= 0) & (y < side * stride) & (x < side * stride)
        if inside & (y % stride == 0) & (x % stride == 0):
            position = y // stride * side + x // stride
            for j in range(parents):
                parent, link = position * parents + j, (k * parts + part % parts) * parents + j
                at, slot = (
                    parent * POSE * POSE * batch + places,
                    (tile * side * side + position) * links + link,
                )
                votes = _votes(poses, weights, part, link, images, batch, POSE, WIDE)
                votes -= tl.load(centres + at, exists, 0.0)
                bend = tl.load(quadratics + at, exists, 0.0) * votes
                slope = tl.load(linears + at, exists, 0.0) + bend
                score = tl.load(offsets + parent * batch + images, images < batch, 0.0)
                score += tl.sum(tl.sum(slope * votes, 0), 0)
                connection = tl.load(z + position * links + link)
                d_own_active += connection * score
                tl.store(d_z + slot, tl.sum(own_active * score, 0))
                d_votes = (connection * own_active)[None, None, :] * (slope + bend)
                square = (axis < POSE)[:, None] & (axis < POSE)[None, :]
                entries = axis[:, None] * POSE + axis[None, :]
                matrix = tl.load(weights + link * POSE * POSE + entries, square, 0.0)
                d_own_pose += tl.sum(matrix[:, :, None, None] * d_votes[None, :, :, :], 1)
                d_matrix = tl.sum(tl.sum(own_pose[:, None, :, :] * d_votes[None, :, :, :], 3), 2)
                tl.store(d_weights + slot * POSE * POSE + entries, d_matrix, square)
    tl.store(d_active + part * batch + images, d_own_active, images < batch)
    tl.store(d_poses + part * POSE * POSE * batch + places, d_own_pose, exists)
