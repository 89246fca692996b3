"""Does routing do anything? Dead capsules, routing between images, and poses against viewpoint.

Layer 0 is the primary capsules, and the last layer is the classes.
Shapes: B batch; N images; P positions; J capsule types; D numbers in a pose.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from capsweep.data.generated_sets import angles, rotated
from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data_parallel import WorkerGroup
from capsweep.metrics import VIEWPOINTS
from capsweep.models.capsnet import CapsNet

MOST_IMAGES = 2000
_DEAD = 0.01  # a mean activation
_ROTATION = 45  # degrees, either way
_FEWEST_IN_A_CLASS = 10
_PIXELS = 16  # a side of the control, which so has as many numbers as sixteen poses
_BATCH = 64

Array = NDArray[Any]


@torch.no_grad()
def routing_diagnostics(
    net: CapsNet, images: Images | Pairs, preprocessing: Preprocessing, device: torch.device
) -> dict[str, float]:
    """Metrics by name, from a fixed random part of the images."""

    def batches(some: Images | Pairs) -> Iterator[Tensor]:
        loader = Loader(some, preprocessing, WorkerGroup(device))
        for batch, *_ in loader.in_order(_BATCH, MOST_IMAGES):
            yield batch

    net.eval()
    if isinstance(images, Pairs):  # two objects have no one viewpoint
        return _usage(net, batches(images))
    images = images[np.random.RandomState(0).permutation(len(images))[:MOST_IMAGES]]
    metrics = _usage(net, batches(images))
    turned = _readouts(net, batches(rotated(images, _ROTATION)))
    targets = {"rotation": (turned, angles(len(images), _ROTATION)[:, None])}
    known = dict(_viewpoints(images))
    if known:
        upright = _readouts(net, batches(images))
        for name, values in known.items():
            targets[name] = (upright, values)
    for name, (readouts, values) in targets.items():
        for source, features in readouts.items():
            share = linearity(features, values, images.labels)
            if share is not None:
                metrics[f"{source}_{name}_linearity"] = share
    return metrics


def _usage(net: CapsNet, batches: Iterator[Tensor]) -> dict[str, float]:
    active: dict[int, Any] = defaultdict(float)  # sums over the images, [P, J]
    moved: dict[int, Any] = defaultdict(float)  # weight from one image to the next, and all weight
    count = 0
    for batch in batches:
        count += len(batch)
        for number, capsules in enumerate(net.capsules(batch)):
            active[number] += capsules.activations.double().sum(0)
        for number, z in enumerate(net.routing_weights(batch), 1):
            if z is not None and len(z) > 1:
                moved[number] += torch.stack([z.diff(dim=0).abs().sum() / 2, z[1:].sum()]).double()
    metrics = {}
    for number, total in active.items():
        if (total != count).any():  # or the layer has no activations
            is_dead = total < _DEAD * count
            metrics[f"layer{number}_dead_capsules"] = 100 * float(is_dead.double().mean())
    for number, (changed, whole) in moved.items():
        metrics[f"layer{number}_routing_change"] = 100 * float(changed / whole)
    return metrics


def _readouts(net: CapsNet, batches: Iterator[Tensor]) -> dict[str, Array]:
    """[N, features]: the pixels, and each layer's mean pose of each type, by activation."""
    found = defaultdict(list)
    for batch in batches:
        found["pixels"].append(F.adaptive_avg_pool2d(batch, _PIXELS))
        for number, (active_BPJ, poses_BPJD) in enumerate(net.capsules(batch)):
            shares_BPJ = F.normalize(active_BPJ, p=1, dim=1)
            found[f"layer{number}"].append((shares_BPJ[..., None] * poses_BPJD).sum(1))
    return {name: torch.cat(rows).flatten(1).double().cpu().numpy() for name, rows in found.items()}


def _viewpoints(images: Images) -> Iterator[tuple[str, Array]]:
    """An angle in degrees becomes its cosine and sine, since 350° lies beside 0°."""
    for name in VIEWPOINTS:
        values = images.attributes.get(name)
        if values is not None and values.dtype.kind in "iuf" and np.isfinite(values).all():
            radians = np.radians(values.astype(np.float64))
            yield name, np.stack([np.cos(radians), np.sin(radians)], axis=1)


def linearity(features: Array, targets: Array, labels: Array) -> float | None:
    """R² of a ridge regression within each class, on images that are left out one at a time."""
    from sklearn.linear_model import RidgeCV  # a second's import, which few runs need

    missed = spread = 0.0
    for label in np.unique(labels):
        rows = labels == label
        x, y = features[rows], targets[rows]
        if len(y) >= _FEWEST_IN_A_CLASS and np.ptp(y, axis=0).any():
            x = (x - x.mean(0)) / (x.std(0).mean() or 1)
            missed -= RidgeCV(np.logspace(-2, 5, 8)).fit(x, y).best_score_ * y.size
            spread += y.var(0).mean() * y.size
    return float(1 - missed / spread) if spread else None
