"""Training and judging a model that sees no labels."""

import copy
import io
import itertools
import math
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

PROBE_IMAGES, FINAL_PROBE_IMAGES = 2000, 10_000
_PICTURED, _MOVED = 16, 1000  # images


@torch.no_grad()
def fit_probes(net: Probed, loader: Loader, batch_size: int, most: int) -> None:
    """On frozen latents of training images, augmented as in training."""
    net.eval()
    batches = []
    for pixels, labels, draws in itertools.islice(
        loader.shuffled(batch_size, 0), math.ceil(most / batch_size)
    ):
        own = net.model.latents(loader.preprocessing.augmented(pixels, draws)) | {"": labels}
        batches.append({key: _whole(part, batch_size, loader.group) for key, part in own.items()})
    _fit(net, batches)


@torch.no_grad()
def refitted(net: Probed, loader: Loader, batch_size: int) -> Probed:
    """A copy whose probes are fitted to these images as they are."""
    net, alone = copy.deepcopy(net).eval(), _alone(loader)
    batches = [net.model.latents(x) | {"": labels} for x, labels, _ in alone.in_order(batch_size)]
    _fit(net, batches)
    return net


def _fit(net: Probed, batches: list[dict[str, Tensor]]) -> None:
    """Each batch has every probe's latents, and the labels under no name."""
    joined = {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
    for name, probe in net.probes.items():
        probe.fit(joined[name], joined[""])  # type: ignore[operator]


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
    measures = equivariance(net.model, _first(loader, _MOVED))
    return {name: value for name, value in measures.items() if math.isfinite(value)}


@torch.no_grad()
def pictures(net: Probed, loader: Loader) -> Iterator[tuple[str, bytes]]:
    """PNG files of reconstructions, and of samples and templates where the model has them."""
    for name, mosaic in net.eval().model.pictures(_first(loader, _PICTURED)).items():
        pixels = (255 * mosaic.clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy()
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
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
