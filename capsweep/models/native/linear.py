"""One matrix applied at every position of [positions, features, batch], through `linear.c`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call, library_for, output

_FEWEST_IMAGES = 16  # fewer leave the widest vectors partly empty


def suits_the_kernel(matrix: Tensor, rows: Tensor) -> bool:
    return (
        library_for(rows, "linear.c") is not None
        and rows.shape[2] >= _FEWEST_IMAGES
        and (matrix.dtype, matrix.device) == (rows.dtype, rows.device)
        and not torch.is_autocast_enabled("cpu")
    )


class RowMap(torch.autograd.Function):
    """The matrix is [outputs, features]."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, rows: Tensor) -> Tensor:
        rows = rows.contiguous()
        ctx.save_for_backward(matrix, rows)
        return _mapped(matrix, rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (matrix, rows), d_out, d_matrix = ctx.saved_tensors, d_out.contiguous(), None
        if ctx.needs_input_grad[0]:
            by_thread = rows.new_empty(torch.get_num_threads(), *matrix.shape)
            _call("matrix_gradient", rows, d_out, by_thread)
            d_matrix = by_thread.sum(0)
        return d_matrix, _mapped(matrix.T, d_out) if ctx.needs_input_grad[1] else None


def _mapped(matrix: Tensor, rows: Tensor) -> Tensor:
    if matrix.shape[1] != rows.shape[1]:
        raise ValueError(f"a matrix for {matrix.shape[1]} features was given {rows.shape[1]}")
    out = output(rows, (len(rows), len(matrix), rows.shape[2]))
    _call("map_rows", rows, out, matrix.contiguous())
    return out


def _call(function: str, x: Tensor, y: Tensor, matrix: Tensor) -> None:
    sizes = (*x.shape[:2], *y.shape[1:], torch.get_num_threads())
    call(x, "linear.c", function, *sizes, x, y, matrix)
