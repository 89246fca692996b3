"""A sliding-window matrix product whose weights differ at every position.

Shapes: H, W input grid; P output positions; F input features; O output features;
L = a window's area · F; N columns, which hold the batch.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from capsweep.models.geometry import Window
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, VoteMoments
from capsweep.models.votes.stored import StoredVotes


def window_product(weights_POL: Tensor, inputs_HWFN: Tensor, window: Window) -> Tensor:
    """Multiply each position's weights by its window of the inputs, to [P, O, N]."""
    if inputs_HWFN.device.type == "cpu" and not torch.compiler.is_exporting():
        return _RowProducts.apply(weights_POL, inputs_HWFN.contiguous(), window)
    return gathered_product(weights_POL, inputs_HWFN, window)


def gathered_product(weights_POL: Tensor, inputs_HWFN: Tensor, window: Window) -> Tensor:
    """Copy the windows out for one batched product: few launches, as a GPU needs."""
    windows = inputs_HWFN
    for axis, kernel in enumerate(window.sides):
        windows = windows.unfold(axis, kernel, window.stride)
    windows = windows.permute(0, 1, 4, 5, 2, 3).reshape(len(weights_POL), -1, windows.shape[3])
    return weights_POL @ windows


class _RowProducts(torch.autograd.Function):
    """One product for each row of each window, read and accumulated in place."""

    @staticmethod
    def forward(ctx: Any, weights_POL: Tensor, inputs_HWFN: Tensor, window: Window) -> Tensor:
        ctx.save_for_backward(weights_POL, inputs_HWFN)
        ctx.window = window
        outputs_PON = inputs_HWFN.new_zeros(*weights_POL.shape[:2], inputs_HWFN.shape[-1])
        for outputs, weights, inputs in _rows(outputs_PON, weights_POL, inputs_HWFN, window):
            outputs.baddbmm_(weights, inputs)
        return outputs_PON

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs_PON: Tensor) -> tuple[Tensor, Tensor, None]:
        weights_POL, inputs_HWFN = ctx.saved_tensors
        d_outputs_PON = d_outputs_PON.contiguous()
        d_weights_POL = weights_POL.new_empty(weights_POL.shape)
        d_inputs_HWFN = torch.zeros_like(inputs_HWFN)
        for (d_outputs, weights, inputs), (_, d_weights, d_inputs) in zip(
            _rows(d_outputs_PON, weights_POL, inputs_HWFN, ctx.window),
            _rows(d_outputs_PON, d_weights_POL, d_inputs_HWFN, ctx.window),
            strict=True,
        ):
            d_weights.copy_(torch.bmm(d_outputs, inputs.mT))
            # Neighbouring windows overlap, so they must be added to one after another.
            for target, left, right in zip(d_inputs, weights.mT, d_outputs, strict=True):
                target.addmm_(left, right)
        return d_weights_POL, d_inputs_HWFN, None


def _rows(
    outputs_PON: Tensor, weights_POL: Tensor, inputs_HWFN: Tensor, window: Window
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Views of the three for each output row and kernel row, batched along the output row."""
    features = inputs_HWFN.shape[2]
    grid = window.positions(inputs_HWFN.shape[:2])
    kernel_height, kernel_width = window.sides
    span = kernel_width * features
    outputs = outputs_PON.unflatten(0, grid)
    weights = weights_POL.unflatten(2, (kernel_height, span)).unflatten(0, grid)
    inputs = inputs_HWFN.flatten(1, 2).unfold(1, span, window.stride * features).mT
    for row, offset in itertools.product(range(grid[0]), range(kernel_height)):
        yield outputs[row], weights[row, :, :, offset], inputs[row * window.stride + offset]


class FactoredVotes(StoredVotes):
    """Forms the votes only for what depends on both the image and the parent."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        if z.ndim == 5:
            return super().moments(active_HWIB, z)
        first_HWICRB, second_HWITRB = _PoseProducts.apply(active_HWIB, self.poses_HWICRB)
        weights_JQKIC = self._by_parent()
        pose = weights_JQKIC.shape[1]
        pairs = []
        for gap in range(pose):
            products = weights_JQKIC[..., : pose - gap] * weights_JQKIC[..., gap:]
            pairs.append(products * (2 if gap else 1))  # a square has each mixed term twice
        pairs_JQKIT = torch.cat(pairs, dim=-1)
        factors = [(first_HWICRB, weights_JQKIC), (second_HWITRB, pairs_JQKIT)]
        support, mean, square = self._averages(active_HWIB, z, factors)
        variance = torch.addcmul(square, mean, mean, value=-1).relu_() + VARIANCE_FLOOR
        return VoteMoments(support, mean, variance, variance.log().mean((2, 3)))

    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        if z.ndim == 5:
            return super().mean(active_HWIB, z)
        first_HWICRB = (active_HWIB[:, :, :, None, None] * self.poses_HWICRB).contiguous()
        support, mean = self._averages(active_HWIB, z, [(first_HWICRB, self._by_parent())])
        return support, mean

    def _by_parent(self) -> Tensor:
        return self.all_weights().permute(2, 4, 0, 1, 3).contiguous()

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
            z_PJ1L = z_PJKI[..., None].expand(-1, -1, -1, -1, of_weights.shape[4])
            routed = (z_PJ1L.flatten(2)[:, :, None] * of_weights.flatten(2)).flatten(1, 2)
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
        if torch.compiler.is_exporting():  # a file would copy the whole result for each block
            blocks = [first[:, :, :, : pose - gap] * poses[:, :, :, gap:] for gap in range(pose)]
            return first, torch.cat(blocks, 3)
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
        squares, *blocks = d_second.split(list(range(pose, 0, -1)), dim=3)
        d_first = torch.addcmul(d_first, squares, poses)
        d_poses = squares * first
        for gap, block in enumerate(blocks, 1):
            d_first[:, :, :, : pose - gap].addcmul_(block, poses[:, :, :, gap:])
            d_poses[:, :, :, gap:].addcmul_(block, first[:, :, :, : pose - gap])
        d_poses.addcmul_(d_first, active_HWIB[:, :, :, None, None])
        return d_first.mul_(poses).sum((3, 4)), d_poses
