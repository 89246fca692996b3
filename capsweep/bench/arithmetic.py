"""How long a step's multiply-adds alone would take, at the speed of a large matrix product."""

import torch

from capsweep.bench.steps import Workload
from capsweep.models.geometry import ImageShape
from capsweep.models.settings import UncertainSettings
from capsweep.training.timing import timed

# For a vote's 16 entries, forwards and backwards: 4 each to make it, twice, 3 to sum it, 4 to
# score it and 8 for its gradients. As matrix products the same sums take 3 × 224.
_FOR_A_VOTE = 16 * 23


def votes(workload: Workload) -> int:
    """In a batch."""
    layers = _settings(workload).layer_shapes(_shape(workload))
    return workload.batch * sum(
        (n.side * n.window.kernel) ** 2 * n.parts * n.parents for n in layers
    )


def step_flops(workload: Workload) -> int:
    settings = _settings(workload)
    (features, types, *_), (stem, _) = workload.widths, settings.windows()[0]
    convolution = 2 * features * workload.channels * stem.kernel**2  # images need no gradient
    primary = 3 * features * types * (1 + settings.pose_size**2)
    positions = workload.batch * stem.positions(workload.size) ** 2
    return 2 * (positions * (convolution + primary) + _FOR_A_VOTE * votes(workload))


def flops_a_second(device: torch.device) -> float:
    """The best of several float32 products of square matrices."""
    side = 8192 if device.type == "cuda" else 1536
    left, right, out = torch.rand(3, side, side, device=device)
    fastest = min(timed(lambda: torch.mm(left, right, out=out), device) for _ in range(8))
    return 2 * side**3 / fastest


def _settings(workload: Workload) -> UncertainSettings:
    return UncertainSettings(widths=list(workload.widths))


def _shape(workload: Workload) -> ImageShape:
    extent = workload.extent
    return ImageShape(channels=extent.channels, size=workload.size, classes=extent.classes)
