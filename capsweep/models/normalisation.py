"""Batch normalisation in the capsule layout, and recomputing its statistics."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from capsweep.models.native.compiler import library_for
from capsweep.models.native.norm import RowNorm
from capsweep.models.sampling import Stochastic


class GridNorm(nn.BatchNorm1d, Stochastic):
    """Normalises [H, W, features..., B] over positions and the batch, and may apply a ReLU.

    Draws from the posterior and its mean give different statistics, so there are two sets.
    Training updates both, and `recalibrate` replaces the set for the mean.
    """

    running_mean: Tensor
    running_var: Tensor
    sampled_mean: Tensor
    sampled_var: Tensor
    calibrating = False

    def __init__(self, features: int, affine: bool = True, relu: bool = False) -> None:
        super().__init__(features, affine=affine)
        self.relu = relu
        self.register_buffer("sampled_mean", torch.zeros(features))
        self.register_buffer("sampled_var", torch.ones(features))

    def rows(self, grid: Tensor) -> Tensor:
        """[positions, features, what a feature has at a position], as torch normalises it."""
        each = math.prod(grid.shape[2:]) // self.num_features
        return grid.reshape(grid.shape[0] * grid.shape[1], self.num_features, each)

    def forward(self, input: Tensor) -> Tensor:
        grid = input.to(self.running_mean.dtype)
        measures = self.training and grid.numel() > self.num_features  # one value has no variance
        if measures and library_for(grid, "norm.c") is not None:
            measured = grid.new_empty(3, self.num_features)
            outputs = RowNorm.apply(grid, self.weight, self.bias, measured, self.eps, self.relu)
            self.track(measured[0], measured[1])
            return outputs
        rows = self.rows(grid)
        mean, variance = self.statistics()
        if measures:
            mean, variance = torch.zeros_like(mean), torch.zeros_like(variance)
        rows = F.batch_norm(rows, mean, variance, self.weight, self.bias, measures, 1.0, self.eps)
        if measures:
            self.track(mean, variance)
        return (rows.relu_() if self.relu else rows).view_as(input)

    def statistics(self) -> tuple[Tensor, Tensor]:
        if self.sampling:
            return self.sampled_mean, self.sampled_var
        return self.running_mean, self.running_var

    def track(self, mean: Tensor, variance: Tensor) -> None:
        """Move the running statistics towards those of a batch."""
        running = [self.running_mean, self.running_var]
        measured = [mean.to(running[0].dtype), variance.to(running[0].dtype)]
        if not self.calibrating:
            running += [self.sampled_mean, self.sampled_var]
            measured *= 2
        torch._foreach_lerp_(running, measured, self.momentum or 0.1)

    def as_affine(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that evaluation applies."""
        scale = (self.running_var + self.eps).rsqrt() * (self.weight if self.affine else 1)
        return scale, (self.bias if self.affine else 0) - self.running_mean * scale

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A checkpoint with one set of statistics uses it for both."""
        for kind in ("mean", "var"):
            running = state.get(f"{prefix}running_{kind}")
            if running is not None:
                state.setdefault(f"{prefix}sampled_{kind}", running)
        super()._load_from_state_dict(state, prefix, *rest)


@torch.no_grad()
def recalibrate(net: nn.Module, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
    """Recompute running statistics with everything else in evaluation mode.

    Batches are images, or tuples that start with them, and count by their size.
    """
    remaining = iter(batches)
    first = next(remaining, None)
    if first is None:
        raise ValueError("recalibrate needs at least one batch of images")
    modes = {module: module.training for module in net.modules()}
    first_size = len(_images_of(first))
    momenta = {norm: norm.momentum for norm in modes if isinstance(norm, _BatchNorm)}
    grids = [norm for norm in momenta if isinstance(norm, GridNorm)]
    device = next(net.parameters()).device
    seen = 0
    net.eval()
    try:
        for grid in grids:
            grid.calibrating = True
        for batch in itertools.chain([first], remaining):
            images = _images_of(batch)
            if len(images) == 1 and first_size > 1:
                continue  # a loader's last batch; one image has no variance
            seen += len(images)
            for norm in momenta:
                norm.training = True
                norm.momentum = len(images) / seen
            net(images.to(device))
    finally:
        for module, mode in modes.items():
            module.training = mode
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        for grid in grids:
            grid.calibrating = False


def _images_of(batch: Tensor | Sequence[Tensor]) -> Tensor:
    return batch if isinstance(batch, Tensor) else batch[0]
