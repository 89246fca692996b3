"""Batch normalisation of [positions, features, batch] through `rows.c`.

torch's own goes feature by feature, which in this layout jumps about in memory.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call
from capsweep.models.native.memory import output


class RowNorm(torch.autograd.Function):
    """Returns the normalised rows, and the mean and biased variance that it measured.

    With `relu` the rows are rectified too, in the same passes.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, relu: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows = rows.contiguous()
        guess = rows[len(rows) // 2].mean(1)  # near the mean, so that the squares do not cancel
        offset, square = _means(rows, guess, rows, guess)
        mean, variance = guess + offset, (square - offset.square()).clamp_min(0)
        precision = (variance + eps).rsqrt()
        scale, zero = precision if weight is None else precision * weight, torch.zeros_like(mean)
        shift = zero if bias is None else bias
        gate = torch.stack([scale, shift]) if relu else None
        ctx.save_for_backward(rows, mean, precision, scale, gate)
        ctx.mark_non_differentiable(mean, variance)
        return _lines(rows, rows, [zero, scale, mean, shift], rectify=relu), mean, variance

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_rows: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        rows, mean, precision, scale, gate = ctx.saved_tensors
        d_rows, count = d_rows.contiguous(), rows.numel() // len(mean)
        level, trend = _means(d_rows, torch.zeros_like(mean), rows, mean, gate)
        slope = -scale * trend * precision.square()
        return (
            _lines(d_rows, rows, [scale, slope, mean, -scale * level], gate),
            count * trend * precision if ctx.needs_input_grad[1] else None,
            count * level if ctx.needs_input_grad[2] else None,
            None,
            None,
        )


def _means(
    a: Tensor, a0: Tensor, b: Tensor, b0: Tensor, gate: Tensor | None = None
) -> tuple[Tensor, ...]:
    sums = a.new_empty(*a.shape[:2], 2)
    _call("row_sums", a, b, torch.stack([a0, b0]), gate, False, sums)
    return (sums.sum(0) / (len(a) * a.shape[2])).unbind(1)


def _lines(
    a: Tensor, b: Tensor, terms: list[Tensor], gate: Tensor | None = None, rectify: bool = False
) -> Tensor:
    out = output(a, a.shape)
    _call("row_lines", a, b, torch.stack(terms), gate, rectify, out)
    return out


def _call(function: str, rows: Tensor, *others: Tensor | bool | None) -> None:
    sizes = (rows.shape[0] * rows.shape[1], *rows.shape[1:], torch.get_num_threads())
    call(rows, "rows.c", function, *sizes, rows, *others)
