"""Heinsen 2019, "An Algorithm for Routing Capsules in All Domains", Algorithm 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.authors_settings import HeinsenSettings
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import CapsuleLayer
from capsweep.models.routing.operations import LayerVotes

_EPSILON = 1e-5


class HeinsenRouting(CapsuleLayer):
    """A parent is active by the benefit of the data that it uses, less the cost of the rest.

    Every part votes for every parent. All primary capsules share one set of parameters.
    """

    weight_spread = 0.25

    def __init__(self, shape: LayerShape, settings: HeinsenSettings) -> None:
        super().__init__(shape, settings)
        parts = self.weights.shape[1]
        self.bias = nn.Parameter(torch.zeros(parts, shape.pose**2, shape.parents))
        self.beta_use = nn.Parameter(torch.zeros(parts, shape.parents, 1))
        self.beta_ignore = nn.Parameter(torch.zeros(parts, shape.parents, 1))

    def _matrix_sizes(self) -> tuple[int, ...]:
        shape = self.shape
        return 1, shape.parts if shape.index else 1, shape.parents, shape.pose, shape.pose

    def _matrices(self) -> Tensor:
        return self.weights.expand(-1, self.shape.parts, -1, -1, -1)

    def _offsets(self) -> Tensor:
        return self.bias

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        rounds = self.settings.iterations
        a = votes.activations
        r: Tensor | float = 1 / self.shape.parents
        for step in range(1, rounds + 1):
            fit = votes.moments(r)
            logits = self._logits(a, r, fit.support)
            kept = fit.support / (fit.support + _EPSILON)
            mean = fit.mean * kept
            if step < rounds:
                around_mean = fit.variance - votes.variance_floor + (fit.mean - mean).square()
                variance = around_mean * kept + _EPSILON
                of_parent = F.logsigmoid(logits) - 0.5 * variance.log().sum(1, keepdim=True)
                r = votes.softmax_over_parents(votes.distance(mean, -0.5 / variance, of_parent))
        return logits, mean

    def _logits(self, a: Tensor, r: Tensor | float, support: Tensor) -> Tensor:
        """Σ β_use · a·r − β_ignore · (a − a·r). Shared betas can be taken out of the sum."""
        if self.shape.index:
            return (self.beta_use * a * r - self.beta_ignore * a * (1 - r)).sum(1, keepdim=True)
        return self.beta_use * support - self.beta_ignore * (a.sum(1, keepdim=True) - support)
