"""One capsule layer with routing uncertainty. Shapes are those of `moments.py`."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from capsweep.models.dirichlet import DirichletConnections
from capsweep.models.geometry import POSE, Window
from capsweep.models.moments import vote_free_moments

_GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # at unit variance


class UncertainRouting(nn.Module):
    """Algorithm 1 of De Sousa Ribeiro et al. 2020, on a `size` × `size` grid of parts."""

    def __init__(
        self,
        size: int,
        window: Window,
        parts: int,
        parents: int,
        prior: float,
        initial: float,
        share_weights: bool = False,
    ) -> None:
        super().__init__()
        self.window = window
        self.side = window.positions(size)
        self.connections = DirichletConnections(size, window, parts, parents, prior, initial)
        offsets = 1 if share_weights else window.kernel**2
        self.weights = nn.Parameter(0.1 * torch.randn(offsets, parts, parents, POSE, POSE))
        self.expected_support = self.connections.voting_positions * parts / (self.side**2 * parents)
        self.moments = vote_free_moments

    def forward(self, active_HWIB: Tensor, poses_HWICRB: Tensor) -> tuple[Tensor, Tensor]:
        """The parents' activation logits (Equation 13) and poses, laid out like the parts."""
        parts = (active_HWIB.to(self.weights.dtype), poses_HWICRB.to(self.weights.dtype))
        with _full_precision(self.weights.device.type):
            support, mean, variance = self.moments(
                *parts, self.connections(), self.weights, self.window
            )
        entropy_PJB = 0.5 * variance.log().mean((2, 3)) + _GAUSSIAN_ENTROPY
        logits_PJB = -support / self.expected_support * entropy_PJB - 1
        grid = (self.side, self.side)
        return logits_PJB.unflatten(0, grid), mean.unflatten(0, grid)


def _full_precision(device: str) -> AbstractContextManager[object]:
    """The variance is a difference of nearly equal sums, which half precision cannot hold."""
    available = torch.amp.is_autocast_available(device)
    return torch.autocast(device, enabled=False) if available else nullcontext()
