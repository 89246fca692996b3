"""The reconstruction decoder: Sabour et al. 2017, section 4.1."""

import torch
from torch import Tensor, nn

from capsweep.models.geometry import ImageShape


class Decoder(nn.Module):
    """Draws an image from the poses [batch, classes, D] of the classes that are present."""

    def __init__(self, shape: ImageShape, entries: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(shape.classes * entries, 512),
            nn.ReLU(inplace=True),
            nn.Linear(512, 1024),
            nn.ReLU(inplace=True),
            nn.Linear(1024, shape.channels * shape.height * shape.width),
            nn.Sigmoid(),
            nn.Unflatten(1, (shape.channels, *shape.sides)),
        )

    def forward(self, poses: Tensor, labels: Tensor) -> Tensor:
        """`labels` is [batch], or [batch, 2]."""
        present = torch.zeros_like(poses[..., 0]).scatter_(1, labels.view(len(labels), -1), 1.0)
        return self.layers((poses * present[..., None]).flatten(1))

    def errors(self, poses: Tensor, labels: Tensor, images: Tensor) -> Tensor:
        """Each image's sum of squares. One that reaches outside 0 to 1 is first shrunk to fit."""
        low = images.amin((1, 2, 3), keepdim=True).clamp_max(0)
        high = images.amax((1, 2, 3), keepdim=True).clamp_min(1)
        return (self(poses, labels) - (images - low) / (high - low)).square().sum((1, 2, 3))
