"""A Gaussian posterior on weights: De Sousa Ribeiro et al. 2020, section 3.2."""

import math

import torch
from torch import Tensor, nn

from capsweep.models.sampling import Stochastic

_INITIAL_SHARE = 0.05  # of the weights' own spread: small enough for learning to get under way


def gaussian_kl(mean: Tensor, log_deviation: Tensor, log_prior_deviation: Tensor) -> Tensor:
    """KL(N(mean, deviation²) ‖ N(0, prior deviation²)), summed."""
    log_prior_deviation = log_prior_deviation.to(mean.dtype)
    log_ratio = 2 * (log_deviation - log_prior_deviation)
    offset = (mean * (-log_prior_deviation).exp()).square()
    return 0.5 * (log_ratio.expm1() - log_ratio + offset).sum()


class WeightNoise(Stochastic):
    """The deviations of one tensor of weights, whose own values are the posterior's means."""

    log_prior: Tensor

    def __init__(self, weights: Tensor, spread: float, prior_deviation: float) -> None:
        super().__init__()
        self.log_deviation = nn.Parameter(
            torch.full_like(weights, math.log(_INITIAL_SHARE * spread))
        )
        self.register_buffer("log_prior", torch.tensor(math.log(prior_deviation)), persistent=False)

    def forward(self, mean: Tensor) -> Tensor:
        if not self.draws:
            return mean
        return mean + self.log_deviation.exp() * torch.randn_like(mean)

    def kl(self, mean: Tensor) -> Tensor:
        return gaussian_kl(mean, self.log_deviation, self.log_prior)


def weight_noise(weights: Tensor, spread: float, prior_deviation: float | None) -> nn.Module:
    """What to pass the weights through; without a prior they are a point estimate."""
    if prior_deviation is None:
        return nn.Identity()
    return WeightNoise(weights, spread, prior_deviation)
