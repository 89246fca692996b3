"""`resources.triton`: Gamma draws in log space with their pathwise gradients, in one kernel.

It is all float32, since most cards run float64 at a sixty-fourth of that rate. The textbook's
formulas subtract numbers of the concentration's size, so each is rearranged to leave that out.
"""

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
def _log_remainder(t):  # type: ignore[no-untyped-def]
    """log(1 + t) − (t − t²/2 + t³/3)."""
    series = tl.zeros_like(t)
    for n in tl.static_range(10):
        series = 1 / (13 - n) - t * series
    direct = tl.log(1 + t) - t * (1 - t * (1 / 2 - t / 3))
    return tl.where(tl.abs(t) < 0.25, -t * t * t * t * series, direct)


@triton.jit
def _log1p(t):  # type: ignore[no-untyped-def]
    near_zero = t * (1 - t * (1 / 2 - t / 3)) + _log_remainder(t)
    return tl.where(tl.abs(t) < 0.25, near_zero, tl.log(1 + t))


@triton.jit
def _exp_remainder(u):  # type: ignore[no-untyped-def]
    """exp(u) − (1 + u)."""
    series = tl.zeros_like(u)
    for n in tl.static_range(7):
        series = (1 + series) * u * (1 / (8 - n))
    return tl.where(tl.abs(u) < 0.5, u * series, tl.exp(u) - 1 - u)


@triton.jit
def _digamma_over_log(d):  # type: ignore[no-untyped-def]
    """digamma(d + 1/3) − log d, by the asymptotic series six steps further up."""
    a = d + 1 / 3
    steps = tl.zeros_like(a)
    for n in tl.static_range(6):
        steps += 1 / (a + n)
    inverse = 1 / (a + 6)
    square = inverse * inverse
    series = inverse / 2 + square * (1 / 12 - square * (1 / 120 - square / 252))
    return _log1p((6 + 1 / 3) / d) - series - steps


@triton.jit
def _log_slope(d, t):  # type: ignore[no-untyped-def]
    """d log x / da at a fixed quantile of Gamma(a), for a = d + 1/3 and x = d·(1 + t)³.

    It is the integral of |log y − digamma(a)| times the density, over whichever tail keeps that
    difference to one sign, divided by x times the density at x. The rule is the double-exponential.
    """
    x = d * (1 + t) * (1 + t) * (1 + t)
    above = d * t * (3 + t * (3 + t)) - 1 / 3  # x − a
    gap = 3 * _log1p(t) - _digamma_over_log(d)
    sign = tl.where(gap > 0, 1.0, -1.0)
    reach = 1 / (tl.abs(above) + tl.sqrt(d + 1 / 3))
    total = tl.zeros_like(d)
    for step in range(27):
        node = 0.25 * step - 3
        s = reach * tl.exp(node - tl.exp(-node))
        density = tl.exp(-sign * s * above - x * _exp_remainder(sign * s))
        total += (tl.abs(gap) + s) * density * s * (1 + tl.exp(-node))
    return 0.25 * total


@triton.jit(do_not_specialize=["count"])
def draw_gamma(log_alphas, seeds, draws, slopes, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Marsaglia and Tsang 2000 for α + 1, whose draw is d·(1 + t)³.

    Six tries all fail once in 10⁸, which gives d.
    """
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    seed = tl.load(seeds)
    alpha = tl.exp(tl.load(log_alphas + index, index < count, 0.0).to(tl.float32))
    d = alpha + 2 / 3
    t = tl.zeros_like(d)
    for attempt in range(6):
        tried = tl.randn(seed + 2 * attempt, index) / tl.sqrt(9 * d)
        is_positive = tried > -1
        tried = tl.where(is_positive, tried, 0.0)
        chance = tl.log(1 - tl.rand(seed + 2 * attempt + 1, index))
        t = tl.where(is_positive & (chance < 3 * d * _log_remainder(tried)), tried, t)
    boost = _log1p(-tl.rand(seed + 12, index)) / alpha
    tl.store(draws + index, tl.log(d) + (3 * _log1p(t) + boost), index < count)
    tl.store(slopes + index, alpha * _log_slope(d, t) - boost, index < count)
