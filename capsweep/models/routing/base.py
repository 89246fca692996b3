"""What every capsule layer shares. Shapes are those of `votes/base.py`."""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.connectivity import Groups, window_entries
from capsweep.models.geometry import LayerShape
from capsweep.models.priors.gaussian import weight_noise
from capsweep.models.settings import CapsuleSettings
from capsweep.models.votes import Form, cast_votes
from capsweep.models.votes.base import Votes

GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # at unit variance
_SQUARE_FLOOR = 1e-12


class CapsuleLayer(nn.Module, ABC):
    """Holds the transformation matrices, and leaves `route` to the method."""

    uses_activations: ClassVar[bool] = True  # if not, its parts are all fully active
    weight_spread: ClassVar[float] = 0.1  # at the start
    form: Form = "auto"
    gain = 1.0  # of the matrices, for a method that needs larger votes to start learning

    def __init__(self, shape: LayerShape, settings: CapsuleSettings) -> None:
        super().__init__()
        self.shape = shape
        self.settings: Any = settings
        offsets = 1 if shape.is_last else shape.window.kernel**2
        matrices = (offsets, shape.parts, shape.parents, shape.pose, shape.pose)
        self.weights = nn.Parameter(self.weight_spread * _start(settings.matrix_init, matrices))
        self.noise = weight_noise(self.weights, self.weight_spread, settings.weight_prior)

    def forward(self, active_HWIB: Tensor, poses_HWICRB: Tensor) -> tuple[Tensor, Tensor]:
        """The parents' activation logits and poses, laid out like the parts."""
        with _full_precision(self.weights.device.type):
            active = self._padded(active_HWIB.to(self.weights.dtype))
            poses = self._padded(self.prepare(poses_HWICRB.to(self.weights.dtype)))
            weights = self.noise(self.weights if self.gain == 1 else self.gain * self.weights)
            logits, poses = self.route(
                active, cast_votes(self.form, poses, weights, self.shape.window)
            )
        grid = (self.shape.side, self.shape.side)
        return logits.unflatten(0, grid), poses.unflatten(0, grid)

    def prepare(self, poses_HWICRB: Tensor) -> Tensor:
        """The poses that vote."""
        return poses_HWICRB

    @abstractmethod
    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        """The parents' activation logits [P, J, B] and poses [P, J, Q, R, B]."""

    def _padded(self, grid: Tensor) -> Tensor:
        """Padding is inactive, so it adds nothing to any parent."""
        if not (padding := self.shape.padding):
            return grid
        return F.pad(grid, [0, 0] * (grid.ndim - 2) + [padding] * 4)


class IterativeLayer(CapsuleLayer):
    """A layer in which all of a part's parents compete for it, whatever their positions."""

    uniform_PKIJ: Tensor

    def __init__(self, shape: LayerShape, settings: CapsuleSettings) -> None:
        super().__init__(shape, settings)
        self.groups = Groups(window_entries(shape)[0], axis=2)
        z_shape = (shape.side**2, shape.window.kernel**2, shape.parts, shape.parents)
        uniform_PKIJ = self.compete(torch.zeros(z_shape, device="cpu"))
        self.register_buffer("uniform_PKIJ", uniform_PKIJ, persistent=False)

    def compete(self, logits_PKIJB: Tensor) -> Tensor:
        """A softmax over each part's parents."""
        return self.groups.softmax(logits_PKIJB.flatten(0, 1)).view_as(logits_PKIJB)


def length_logit(poses: Tensor) -> Tensor:
    """For [..., Q, R, B]. Its logistic function is the squashed length, |s|² / (1 + |s|²)."""
    return (poses.square().sum((-3, -2)) + _SQUARE_FLOOR).log()


def _start(kind: str, shape: tuple[int, ...]) -> Tensor:
    """Near the identity, votes agree from the first step, whatever the routing draws."""
    if kind == "identity":
        return torch.eye(shape[-1]) + 0.1 * torch.rand(shape)
    return torch.randn(shape)


def _full_precision(device: str) -> AbstractContextManager[object]:
    """The variance is a difference of nearly equal sums, which half precision cannot hold."""
    available = torch.amp.is_autocast_available(device)
    return torch.autocast(device, enabled=False) if available else nullcontext()
