"""The Dirichlet posterior: De Sousa Ribeiro et al. 2020, Equations 9 to 11."""

import math
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import is_plain_on_cpu, library_for, on_each_thread
from capsweep.models.native.dirichlet import KernelKl
from capsweep.models.priors.base import Connections

_WORTH_THREADS = 4000  # draws
_PIECES = 8


class DirichletConnections(Connections):
    """Parts at the edge have fewer parents, and those that no window reaches add no KL."""

    fused = False  # draw with the Triton kernel

    def start(self, initial: float) -> None:
        self.log_concentration = self.filled(math.log(initial))

    def draw(self) -> Tensor:
        return self.groups.softmax(log_gamma(self.log_concentration.view(self.shape), self.fused))

    def centre(self) -> Tensor:
        return self.groups.softmax(self.log_concentration.view(self.shape))

    def kl(self) -> Tensor:
        log_EIJ = self.log_concentration.view(self.shape)
        groups = self.groups
        prior = self.prior.double()
        if groups.axis == 2 and is_plain_on_cpu(log_EIJ) and library_for(prior, "dirichlet.c"):
            return KernelKl.apply(log_EIJ, prior, groups.starts, groups.members_E)
        return dirichlet_kl(log_EIJ, prior, groups.total, groups.spread)


def log_gamma(log_concentration: Tensor, fused: bool = False) -> Tensor:
    """log Gamma(α) as log Gamma(α + 1) + log(U)/α, which cannot underflow for small α."""
    if fused:
        from capsweep.models.priors.fused import triton_log_gamma  # it imports Triton

        return triton_log_gamma(log_concentration)
    needs_slope = torch.is_grad_enabled() and log_concentration.requires_grad
    return _LogGamma.apply(log_concentration, needs_slope)


class _LogGamma(torch.autograd.Function):
    """Written out, because autograd would make twice as many passes over the connections."""

    @staticmethod
    def forward(ctx: Any, log_alpha: Tensor, needs_slope: bool) -> Tensor:
        alpha = log_alpha.exp()
        if needs_slope:
            boosted, slope = _gamma_and_slope(alpha + 1)
        else:
            boosted = torch._standard_gamma(alpha + 1)
        uniform = torch.rand_like(alpha).neg_().add_(1)  # exact, and log1p is far slower on a CPU
        shrinkage = uniform.log_().div_(alpha)
        if needs_slope:
            ctx.save_for_backward(slope.mul_(alpha).div_(boosted).sub_(shrinkage))
        return boosted.log_().add_(shrinkage)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_draws: Tensor) -> tuple[Tensor, None]:
        return d_draws * ctx.saved_tensors[0], None


def _gamma_and_slope(alpha: Tensor) -> tuple[Tensor, Tensor]:
    """torch's own draws, and their derivatives with respect to α."""
    if is_plain_on_cpu(alpha) and alpha.numel() > _WORTH_THREADS and torch.get_num_threads() > 1:
        return _on_several_threads(alpha)
    draws = torch._standard_gamma(alpha)
    return draws, torch._standard_gamma_grad(alpha, draws)


def _on_several_threads(alpha: Tensor) -> tuple[Tensor, Tensor]:
    """One thread must draw, so the others differentiate."""
    alphas = alpha.flatten().tensor_split(_PIECES)
    draws = list(alphas)
    slopes = list(alphas)
    drawn: SimpleQueue[int | None] = SimpleQueue()
    threads = torch.get_num_threads()

    def draw_pieces() -> None:
        try:
            for piece in range(_PIECES):
                draws[piece] = torch._standard_gamma(alphas[piece])
                drawn.put(piece)
        finally:
            for _ in range(threads):
                drawn.put(None)  # tells one thread to stop

    def work(thread: int) -> None:
        if thread == 0:
            draw_pieces()
        for piece in iter(drawn.get, None):
            slopes[piece] = torch._standard_gamma_grad(alphas[piece], draws[piece])

    on_each_thread(work)
    return torch.cat(draws).view_as(alpha), torch.cat(slopes).view_as(alpha)


def dirichlet_kl(
    log_concentration: Tensor,
    prior: Tensor,
    total: Callable[[Tensor], Tensor],
    spread: Callable[[Tensor], Tensor],
) -> Tensor:
    """The KL from the prior, summed over the distributions.

    `total` adds values up within each distribution, and `spread` hands each total to its members.
    """
    return _DirichletKl.apply(log_concentration, prior, total, spread)


class _DirichletKl(torch.autograd.Function):
    """Its terms cancel, hence float64. Half of them drop out of the gradient."""

    @staticmethod
    def forward(ctx: Any, log_alpha: Tensor, prior: Tensor, total: Any, spread: Any) -> Tensor:
        alpha = log_alpha.double().exp()
        prior = prior.double()
        excess = alpha - prior
        whole = total(alpha)
        whole_prior = total(prior.expand_as(alpha))
        of_groups = whole.lgamma() - whole_prior.lgamma() - (whole - whole_prior) * whole.digamma()
        of_connections = prior.lgamma() - alpha.lgamma() + excess * alpha.digamma()
        ctx.save_for_backward(alpha, excess, whole, whole - whole_prior)
        ctx.spread = spread
        ctx.dtype = log_alpha.dtype
        return (of_groups.sum() + of_connections.sum()).to(log_alpha.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_kl: Tensor) -> tuple[Tensor, None, None, None]:
        alpha, excess, whole, whole_excess = ctx.saved_tensors
        slope = excess * alpha.polygamma(1) - ctx.spread(whole_excess * whole.polygamma(1))
        return (slope * alpha).to(ctx.dtype) * d_kl, None, None, None
