"""Variational Bayes routing: De Sousa Ribeiro, Leontidis and Kollias, AAAI 2020, Algorithm 1."""

import math

import torch
from torch import Tensor, nn

from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import GAUSSIAN_ENTROPY, IterativeLayer
from capsweep.models.settings import VbSettings
from capsweep.models.votes.base import Votes


class VbRouting(IterativeLayer):
    """A mixture of diagonal Gaussians under the priors α₀ = κ₀ = 1, m₀ = 0, Ψ₀ = I, ν₀ = D + 1."""

    weight_spread = 0.03  # wider votes make the first assignments so sharp that nothing is learned

    def __init__(self, shape: LayerShape, settings: VbSettings) -> None:
        super().__init__(shape, settings)
        self.beta_a = nn.Parameter(torch.zeros(shape.parents, 1))
        self.beta_u = nn.Parameter(torch.zeros(shape.parents, 1))

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        rounds, dimensions, z = self.settings.iterations, self.shape.pose**2, self.uniform_PKIJ
        for step in range(1, rounds + 1):
            data_PJB, mean, variance, _ = votes.moments(active_HWIB, z)
            kappa_PJB, nu_PJB = 1 + data_PJB, dimensions + 1 + data_PJB  # α equals κ
            centre = mean * _wide(data_PJB / kappa_PJB)
            scatter = 1 + _wide(data_PJB) * variance + centre * mean  # the inverse of Ψ
            log_weight_PJB = kappa_PJB.digamma() - kappa_PJB.sum(1, keepdim=True).digamma()
            log_precision_PJB = (
                _digamma_sum(nu_PJB, dimensions)
                + dimensions * math.log(2)
                - scatter.log().sum((2, 3))
            )
            if step < rounds:
                of_parent = log_weight_PJB + 0.5 * (log_precision_PJB - dimensions / kappa_PJB)
                closeness = votes.distance(centre, _wide(-0.5 * nu_PJB) / scatter)
                z = self.compete(closeness + of_parent[:, None, None])
        entropy_PJB = dimensions * GAUSSIAN_ENTROPY - 0.5 * log_precision_PJB
        return self.beta_a - (self.beta_u + log_weight_PJB.exp() * entropy_PJB) * data_PJB, centre


def _wide(of_parent_PJB: Tensor) -> Tensor:
    return of_parent_PJB[:, :, None, None]


def _digamma_sum(nu: Tensor, dimensions: int) -> Tensor:
    """Σ ψ((nu − i) / 2) for i below `dimensions`, from two values and ψ(x + 1) = ψ(x) + 1/x."""
    below = torch.arange(dimensions, device=nu.device, dtype=nu.dtype)
    halves = (nu[..., None] - below) / 2
    later = torch.div(below, 2, rounding_mode="floor")  # terms that lie whole steps above each
    lowest = (halves[..., -2:].digamma() * (later[-2:] + 1)).sum(-1)
    return lowest + (later / halves).sum(-1)
