"""Training and judging a model that sees no labels."""

import copy
import io
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from PIL import Image
from torch import Tensor

from capsweep.data.loader import Loader
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation.inference import seed_torch
from capsweep.models.unsupervised.base import PartBased
from capsweep.models.unsupervised.equivariance import equivariance
from capsweep.models.unsupervised.probed import Probed

PROBE_IMAGES = 2000
FINAL_PROBE_IMAGES = 10_000
_PICTURED_IMAGES = 16
_MOVED_IMAGES = 1000


def augmented_batches(
    loader: Loader, batch_size: int, most: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """About `most` images, augmented as in training, and their labels. They are always the same."""
    batches = itertools.islice(loader.shuffled(batch_size, 0), math.ceil(most / batch_size))
    for pixels, labels, draws in batches:
        yield loader.preprocessing.augmented(pixels, draws), labels


@torch.no_grad()
def fit_probes(net: Probed, loader: Loader, batch_size: int, most: int) -> None:
    """Fit the probes to frozen latents of training images, augmented as in training."""
    net.eval()
    latents = defaultdict(list)
    all_labels = []
    for images, labels in augmented_batches(loader, batch_size, most):
        for name, features in net.model.latents(images).items():
            latents[name].append(_whole(features, batch_size, loader.group))
        all_labels.append(_whole(labels, batch_size, loader.group))
    _fit(net, latents, all_labels)


@torch.no_grad()
def refitted(net: Probed, loader: Loader, batch_size: int) -> Probed:
    """A copy whose probes are fitted to these images as they are."""
    net = copy.deepcopy(net).eval()
    latents = defaultdict(list)
    all_labels = []
    for images, labels, _ in _alone(loader).in_order(batch_size):
        for name, features in net.model.latents(images).items():
            latents[name].append(features)
        all_labels.append(labels)
    _fit(net, latents, all_labels)
    return net


def _fit(net: Probed, latents: dict[str, list[Tensor]], labels: list[Tensor]) -> None:
    """`latents` has each probe's batches, by its name."""
    for name, probe in net.probes.items():
        probe.fit(torch.cat(latents[name]), torch.cat(labels))  # type: ignore[operator]


@torch.no_grad()
def mean_elbo(net: Probed, loader: Loader, batch_size: int) -> float:
    total = torch.zeros((), dtype=torch.float64, device=loader.group.device)
    with torch.random.fork_rng([loader.group.device] if loader.group.device.type == "cuda" else []):
        seed_torch(0, loader.group.device)
        for images, *_ in loader.in_order(batch_size):
            likelihood, kl, _ = net.eval().model.terms(images)
            total += (likelihood - kl).sum()
    return float(loader.group.sum(total)) / len(loader)


def part_measures(net: Probed, loader: Loader) -> dict[str, float]:
    """How well parts follow the image, if the model has parts."""
    if not isinstance(net.model, PartBased):
        return {}
    measures = equivariance(net.model, _first(loader, _MOVED_IMAGES))
    return {name: value for name, value in measures.items() if math.isfinite(value)}


@torch.no_grad()
def pictures(net: Probed, loader: Loader) -> Iterator[tuple[str, bytes]]:
    """PNG files of reconstructions, and of samples and templates where the model has them."""
    images = _first(loader, _PICTURED_IMAGES)
    for name, mosaic in net.eval().model.pictures(images).items():
        pixels = (255 * mosaic.clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy()
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG")
        yield name, file.getvalue()


def _first(loader: Loader, count: int) -> Tensor:
    return next(_alone(loader).in_order(count))[0]


def _alone(loader: Loader) -> Loader:
    return Loader(loader.images, loader.preprocessing, WorkerGroup(loader.group.device))


def _whole(share: Tensor, batch_size: int, group: WorkerGroup) -> Tensor:
    """Every worker's rows of a batch."""
    whole = share.new_zeros(batch_size, *share.shape[1:])
    group.share(whole).copy_(share)
    return group.sum(whole)
