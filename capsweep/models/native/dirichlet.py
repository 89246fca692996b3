"""The KL of a layer's Dirichlet posteriors through `dirichlet.c`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call


class KernelKl(torch.autograd.Function):
    """Of [E, I, J], normalised over J and each group of links. `prior` is a float64 scalar."""

    @staticmethod
    def forward(
        ctx: Any, log_alpha: Tensor, prior: Tensor, starts: Tensor, members: Tensor
    ) -> Tensor:
        alpha = log_alpha.contiguous().to(torch.float64, copy=True).exp_()
        groups = len(starts) - 1
        kls = alpha.new_empty(groups, alpha.shape[1])
        slope = torch.empty_like(alpha)
        sizes = (groups, *alpha.shape[1:], torch.get_num_threads())
        call(
            alpha, "dirichlet.c", "dirichlet_kl", *sizes, starts, members, alpha, prior, kls, slope
        )
        ctx.save_for_backward(slope.to(log_alpha.dtype))
        return kls.sum().to(log_alpha.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_kl: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * d_kl, None, None, None
