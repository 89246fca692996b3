"""Matrices applied at every position of [positions, features, batch], through `linear.c`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call, library_for
from capsweep.models.native.memory import output

_FEWEST_IMAGES = 2  # for one, torch has a product with a vector


def suits_the_kernel(matrix: Tensor, rows: Tensor) -> bool:
    return (
        library_for(rows, "linear.c") is not None
        and rows.shape[2] >= _FEWEST_IMAGES
        and (matrix.dtype, matrix.device) == (rows.dtype, rows.device)
        and not torch.is_autocast_enabled("cpu")
    )


class RowMaps(torch.autograd.Function):
    """A result for each matrix [outputs, features]. The rows' gradient is summed in place."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, *matrices: Tensor) -> tuple[Tensor, ...]:
        rows = rows.contiguous()
        ctx.save_for_backward(rows, *matrices)
        return tuple(_mapped(matrix, rows) for matrix in matrices)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outs: Tensor) -> tuple[Tensor | None, ...]:
        rows, *matrices = ctx.saved_tensors
        of_rows, *of_matrices = ctx.needs_input_grad
        d_rows = None
        d_matrices = []
        for matrix, d_out, wanted in zip(matrices, d_outs, of_matrices, strict=True):
            d_out = d_out.contiguous()
            d_matrices.append(_matrix_gradient(rows, d_out) if wanted else None)
            if of_rows:
                d_rows = _mapped(matrix.T, d_out, d_rows)
        return d_rows, *d_matrices


def _mapped(matrix: Tensor, rows: Tensor, added_to: Tensor | None = None) -> Tensor:
    if matrix.shape[1] != rows.shape[1]:
        raise ValueError(f"a matrix for {matrix.shape[1]} features was given {rows.shape[1]}")
    out = output(rows, (len(rows), len(matrix), rows.shape[2])) if added_to is None else added_to
    _call("map_rows", rows, out, matrix.contiguous(), adds=added_to is not None)
    return out


def _matrix_gradient(rows: Tensor, d_out: Tensor) -> Tensor:
    by_thread = rows.new_empty(torch.get_num_threads(), d_out.shape[1], rows.shape[1])
    _call("matrix_gradient", rows, d_out, by_thread)
    return by_thread.sum(0)


def _call(function: str, x: Tensor, y: Tensor, matrix: Tensor, adds: bool = False) -> None:
    sizes = (*x.shape[:2], *y.shape[1:], torch.get_num_threads())
    call(x, "linear.c", function, *sizes, adds, x, y, matrix)
