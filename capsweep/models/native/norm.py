"""Batch normalisation of [positions, features, batch] through `norm.c`.

torch's own goes feature by feature, which in this layout jumps about in memory.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call
from capsweep.models.native.memory import output


class RowNorm(torch.autograd.Function):
    """Returns the normalised rows, and [3, features] whose first rows are the mean and variance.

    With `relu` the rows are rectified too, in the same passes.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, relu: bool
    ) -> tuple[Tensor, Tensor]:
        rows = rows.contiguous()
        ctx.settings = (relu, float(eps))
        out = output(rows, rows.shape)
        statistics = rows.new_empty(3, rows.shape[1])
        _call(*ctx.settings, rows, weight, bias, statistics, out, None, None)
        ctx.save_for_backward(rows, weight, bias, statistics)
        ctx.mark_non_differentiable(statistics)
        return out, statistics

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, bias, statistics = ctx.saved_tensors
        d_rows = output(rows, rows.shape)
        d_affine = rows.new_empty(2, rows.shape[1])
        _call(*ctx.settings, rows, weight, bias, statistics, d_rows, d_out.contiguous(), d_affine)
        if weight is None:
            return d_rows, None, None, None, None
        d_weight, d_bias = d_affine.unbind()
        return d_rows, d_weight, d_bias, None, None


def _call(relu: bool, eps: float, rows: Tensor, *others: Tensor | None) -> None:
    sizes = (*rows.shape, torch.get_num_threads())
    call(rows, "norm.c", "normalise", *sizes, relu, eps, rows, *others)
