"""Variational Bayes routing: De Sousa Ribeiro, Leontidis and Kollias, AAAI 2020, Algorithm 1."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsweep.models.authors_settings import AuthorsVbSettings
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import GAUSSIAN_ENTROPY, CapsuleLayer
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import VbSettings

_LEAST_DENSITY = 1e-11  # a part that no parent explains this well is partly left out


class _Posterior(NamedTuple):
    """A mixture of diagonal Gaussians under the priors α₀ = κ₀ = 1, m₀ = 0, Ψ₀ = I, ν₀ = D + 1."""

    data: Tensor
    centre: Tensor
    scatter: Tensor  # the inverse of Ψ
    log_weight: Tensor  # E ln π
    log_precision: Tensor  # E ln det Λ

    @classmethod
    def of(cls, data: Tensor, mean: Tensor, variance: Tensor) -> "_Posterior":
        dimensions = mean.shape[1]
        kappa = 1 + data  # α equals κ
        centre = mean * (data / kappa)
        scatter = 1 + variance * data + centre * mean
        log_weight = kappa.digamma() - kappa.sum(2, keepdim=True).digamma()
        log_precision = (
            _digamma_sum(dimensions + kappa, dimensions)
            + dimensions * math.log(2)
            - scatter.log().sum(1, keepdim=True)
        )
        return cls(data, centre, scatter, log_weight, log_precision)

    def log_densities(self, votes: LayerVotes) -> Tensor:
        """The expected log-density of each vote and its parent together."""
        dimensions = self.centre.shape[1]
        kappa = 1 + self.data
        spread = self.log_precision - dimensions * (math.log(2 * math.pi) + 1 / kappa)
        scales = -0.5 * (dimensions + kappa) / self.scatter
        return votes.distance(self.centre, scales, plus=self.log_weight + 0.5 * spread)

    def weighted_entropy(self) -> Tensor:
        entropy = self.centre.shape[1] * GAUSSIAN_ENTROPY - 0.5 * self.log_precision
        return self.log_weight.exp() * entropy


class VbRouting(CapsuleLayer):
    """A parent's logit is β_a − (β_u + exp(E ln π) · H) · N, for its entropy H and assigned data N.

    So its cost grows with N, as in EM routing. The authors' code has no factor N.
    """

    weight_spread = 0.03  # wider votes make the first assignments so sharp that nothing is learned

    def __init__(self, shape: LayerShape, settings: VbSettings) -> None:
        super().__init__(shape, settings)
        self.beta_a = nn.Parameter(torch.zeros(shape.parents, 1))
        self.beta_u = nn.Parameter(torch.zeros(shape.parents, 1))

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        q = _Posterior.of(*votes.moments(votes.uniform)[:3])
        for _ in range(self.settings.iterations - 1):
            r = votes.softmax_over_parents(q.log_densities(votes))
            q = _Posterior.of(*votes.moments(r)[:3])
        return self.beta_a - (self.beta_u + q.weighted_entropy()) * q.data, q.centre


class AuthorsVbRouting(VbRouting):
    """As released. Its coordinate addition is one constant for all positions."""

    constant_NDJ: Tensor | None

    def __init__(self, shape: LayerShape, settings: AuthorsVbSettings) -> None:
        super().__init__(shape, settings)
        constant = None
        if shape.is_last and settings.coordinate_addition:
            constant = torch.zeros(1, shape.pose**2, 1)
            constant[0, -shape.pose :][:2] = 0.1  # the top of the last column
        self.register_buffer("constant_NDJ", constant, persistent=False)

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        offsets, parts, parents, rows, columns = sizes
        bound = math.sqrt(6 / (rows * columns * offsets * (parts + parents)))
        return torch.empty(sizes).uniform_(-bound, bound)

    def _offsets(self) -> Tensor | None:
        return self.constant_NDJ

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        def fitted(r: Tensor | float) -> _Posterior:
            data, mean, variance, _ = votes.moments(r)
            return _Posterior.of(data, mean, variance - votes.variance_floor)

        q = fitted(1 / self.shape.parents)
        for _ in range(self.settings.iterations - 1):
            q = fitted(votes.softmax_over_parents(q.log_densities(votes), _LEAST_DENSITY))
        return self.beta_a - self.beta_u - q.weighted_entropy(), q.centre


def _digamma_sum(nu: Tensor, dimensions: int) -> Tensor:
    """Σ ψ((nu − i) / 2) for i below `dimensions`, from two values and ψ(x + 1) = ψ(x) + 1/x."""
    below = torch.arange(dimensions, device=nu.device, dtype=nu.dtype)[:, None, None]
    halves = (nu - below) / 2
    later = torch.div(below, 2, rounding_mode="floor")  # terms that lie whole steps above each
    lowest = (halves[:, -2:].digamma() * (later[-2:] + 1)).sum(1, keepdim=True)
    return lowest + (later / halves).sum(1, keepdim=True)
