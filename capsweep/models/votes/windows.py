"""A sliding-window matrix product whose weights differ at every position.

Shapes: H, W input grid; P output positions; F input features; O output features;
L = kernel² · F; N columns, which hold the batch.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from capsweep.models.geometry import Window


def window_product(weights_POL: Tensor, inputs_HWFN: Tensor, window: Window) -> Tensor:
    """Multiply each position's weights by its window of the inputs, to [P, O, N]."""
    if inputs_HWFN.device.type == "cpu":
        return _RowProducts.apply(weights_POL, inputs_HWFN.contiguous(), window)
    return gathered_product(weights_POL, inputs_HWFN, window)


def gathered_product(weights_POL: Tensor, inputs_HWFN: Tensor, window: Window) -> Tensor:
    """Copy the windows out for one batched product: few launches, as a GPU needs."""
    windows = inputs_HWFN
    for axis in (0, 1):
        windows = windows.unfold(axis, window.kernel, window.stride)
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
    height, _, features, _ = inputs_HWFN.shape
    side, span = window.positions(height), window.kernel * features
    outputs = outputs_PON.unflatten(0, (side, side))
    weights = weights_POL.unflatten(2, (window.kernel, span)).unflatten(0, (side, side))
    inputs = inputs_HWFN.flatten(1, 2).unfold(1, span, window.stride * features).mT
    for row, offset in itertools.product(range(side), range(window.kernel)):
        yield outputs[row], weights[row, :, :, offset], inputs[row * window.stride + offset]
