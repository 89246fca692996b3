"""`resources.triton`: Gamma draws in log space with their pathwise gradients, in one kernel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

BLOCK = 256


def triton_log_gamma(log_concentration: Tensor) -> Tensor:
    """As `dirichlet.log_gamma`, from another stream of random numbers."""
    return _LogGamma.apply(log_concentration.contiguous())


class _LogGamma(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, log_alpha: Tensor) -> Tensor:
        seed = torch.randint(2**62, (1,), device=log_alpha.device)  # anew on each replay of a graph
        draws = torch.empty_like(log_alpha)
        slopes = torch.empty_like(log_alpha)
        count = log_alpha.numel()
        draw_gamma[(triton.cdiv(count, BLOCK),)](log_alpha, seed, draws, slopes, count, BLOCK=BLOCK)
        ctx.save_for_backward(slopes)
        return draws

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_draws: Tensor) -> Tensor:
        return d_draws * ctx.saved_tensors[0]


@triton.jit
def _digamma(a):  # type: ignore[no-untyped-def]
    """The asymptotic series, six steps further up."""
    steps = tl.zeros_like(a)
    for n in tl.static_range(6):
        steps += 1 / (a + n)
    inverse = 1 / (a + 6)
    square = inverse * inverse
    return (
        tl.log(a + 6) - inverse / 2 - square * (1 / 12 - square * (1 / 120 - square / 252)) - steps
    )


@triton.jit
def _log_slope(a, x):  # type: ignore[no-untyped-def]
    """d log x / da at a fixed quantile of Gamma(a), by the double-exponential rule.

    It is the integral of |log t − digamma(a)| times the density, over whichever tail keeps that
    difference to one sign, divided by x times the density at x.
    """
    gap = tl.log(x) - _digamma(a)
    sign, reach = tl.where(gap > 0, 1.0, -1.0), 1 / (tl.abs(a - x) + tl.sqrt(a))
    total, t = tl.zeros_like(a), tl.zeros_like(a) - 3
    for _ in range(27):
        s = reach * tl.exp(t - tl.exp(-t))
        density = tl.exp(sign * a * s - x * (tl.exp(sign * s) - 1))
        total += (tl.abs(gap) + s) * density * s * (1 + tl.exp(-t))
        t += 0.25
    return 0.25 * total


@triton.jit(do_not_specialize=["count"])
def draw_gamma(log_alphas, seeds, draws, slopes, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Marsaglia and Tsang 2000 for α + 1. Six tries all fail once in 10⁸, which gives its mode."""
    index, seed = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.load(seeds)
    alpha = tl.exp(tl.load(log_alphas + index, index < count, 0.0).to(tl.float64))
    d = alpha + 2 / 3
    x = d
    for attempt in range(6):
        root = tl.randn(seed + 2 * attempt, index).to(tl.float64)
        base = 1 + root / tl.sqrt(9 * d)
        cube = tl.where(base > 0, base * base * base, 1.0)
        chance = tl.log(1 - tl.rand(seed + 2 * attempt + 1, index).to(tl.float64))
        accepted = (base > 0) & (chance < root * root / 2 + d * (1 - cube + tl.log(cube)))
        x = tl.where(accepted, d * cube, x)
    boost = tl.log(1 - tl.rand(seed + 12, index).to(tl.float64)) / alpha
    tl.store(draws + index, tl.log(x) + boost, index < count)
    tl.store(slopes + index, alpha * _log_slope(alpha + 1, x) - boost, index < count)
