"""Warping templates through `warp.c`, which needs no grid of coordinates."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from capsweep.models.native.compiler import call


class Warp(torch.autograd.Function):
    """[B, C, M, window²]. A map takes (column, row, 1) to template pixels, counted from 1."""

    @staticmethod
    def forward(ctx: Any, templates_MCTT: Tensor, maps_MB6: Tensor, window: int) -> Tensor:
        parts, channels, side, _ = templates_MCTT.shape
        batch = maps_MB6.shape[1]
        inputs = F.pad(templates_MCTT, (1, 1, 1, 1)).contiguous(), maps_MB6.contiguous()
        values = maps_MB6.new_empty(batch, channels, parts, window**2)
        ctx.sizes = (parts, channels, side, window, batch)
        ctx.save_for_backward(*inputs)
        _call(ctx.sizes, *inputs, values, None, None)
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_values: Tensor) -> tuple[Tensor, Tensor, None]:
        d_bordered, d_maps = map(torch.zeros_like, ctx.saved_tensors)
        _call(ctx.sizes, *ctx.saved_tensors, d_values.contiguous(), d_bordered, d_maps)
        return d_bordered[..., 1:-1, 1:-1], d_maps, None


def _call(sizes: tuple[int, ...], templates: Tensor, *others: Tensor | None) -> None:
    call(templates, "warp.c", "warp_templates", *sizes, torch.get_num_threads(), templates, *others)
