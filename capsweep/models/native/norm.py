"""Batch normalisation of [H, W, features..., B] through `norm.c`.

torch's own goes feature by feature, which in this layout jumps about in memory.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call
from capsweep.models.native.memory import output


class RowNorm(torch.autograd.Function):
    """Returns the normalised grid, and rectifies it too with `relu`, in the same passes.

    It fills `statistics` [3, features], whose first rows are the mean and the variance.
    """

    @staticmethod
    def forward(
        ctx: Any,
        grid: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        statistics: Tensor,
        eps: float,
        relu: bool,
    ) -> Tensor:
        grid = grid.contiguous()
        features = statistics.shape[1]
        width, left_over = divmod(math.prod(grid.shape[2:]), features)
        if left_over:
            raise ValueError(f"a norm of {features} features was given {list(grid.shape)}")
        ctx.settings = (grid.shape[0] * grid.shape[1], features, width, relu, float(eps))
        out = output(grid, grid.shape)
        _call(*ctx.settings, grid, weight, bias, statistics, out, None, None)
        ctx.save_for_backward(grid, weight, bias, statistics)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        grid, weight, bias, statistics = ctx.saved_tensors
        d_grid = output(grid, grid.shape)
        d_affine = grid.new_empty(2, statistics.shape[1])
        _call(*ctx.settings, grid, weight, bias, statistics, d_grid, d_out.contiguous(), d_affine)
        d_weight, d_bias = (None, None) if weight is None else d_affine.unbind()
        return d_grid, d_weight, d_bias, None, None, None


def _call(
    positions: int,
    features: int,
    width: int,
    relu: bool,
    eps: float,
    grid: Tensor,
    *others: Tensor | None,
) -> None:
    sizes = (positions, features, width, torch.get_num_threads())
    call(grid, "norm.c", "normalise", *sizes, relu, eps, grid, *others)
