"""Batch normalisation in the capsule layout, and recomputing its statistics."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class GridNorm(nn.BatchNorm1d):
    """Normalises [H, W, features..., B] over positions and the batch."""

    def rows(self, grid: Tensor) -> Tensor:
        """[positions, features, B], the layout that torch normalises."""
        return grid.reshape(-1, self.num_features, grid.shape[-1])

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self.rows(input)).view_as(input)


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
    momenta = {norm: norm.momentum for norm in modes if isinstance(norm, _BatchNorm)}
    device = next(net.parameters()).device
    seen = 0
    net.eval()
    try:
        for batch in itertools.chain([first], remaining):
            images = batch if isinstance(batch, Tensor) else batch[0]
            if len(images) == 1 < len(first if isinstance(first, Tensor) else first[0]):
                continue  # a loader's last batch; one image has no variance
            seen += len(images)
            for norm in momenta:
                norm.training, norm.momentum = True, len(images) / seen
            net(images.to(device))
    finally:
        for module, mode in modes.items():
            module.training = mode
        for norm, momentum in momenta.items():
            norm.momentum = momentum
