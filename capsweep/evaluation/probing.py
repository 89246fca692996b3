"""Training and judging a model that sees no labels."""

import io
import itertools
import math
from collections.abc import Iterator

import torch
from PIL import Image
from torch import Tensor

from capsweep.data.loader import Feed
from capsweep.data_parallel import Team
from capsweep.evaluation.inference import seed_torch
from capsweep.models.unsupervised.base import PartBased
from capsweep.models.unsupervised.equivariance import equivariance
from capsweep.models.unsupervised.probed import Probed

PROBE_IMAGES, FINAL_PROBE_IMAGES = 2000, 10_000
_PICTURED, _MOVED = 16, 1000  # images


@torch.no_grad()
def fit_probes(net: Probed, feed: Feed, batch_size: int, most: int) -> None:
    """On frozen latents of training images, augmented as in training."""
    net.eval()
    batches = []
    for pixels, labels, draws in itertools.islice(
        feed.shuffled(batch_size, 0), math.ceil(most / batch_size)
    ):
        own = net.model.latents(feed.preprocessing.augmented(pixels, draws)) | {"": labels}
        batches.append({key: _whole(part, batch_size, feed.team) for key, part in own.items()})
    joined = {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
    for name, probe in net.probes.items():
        probe.fit(joined[name], joined[""])  # type: ignore[operator]


@torch.no_grad()
def mean_elbo(net: Probed, feed: Feed, batch_size: int) -> float:
    total = torch.zeros((), dtype=torch.float64, device=feed.team.device)
    with torch.random.fork_rng([feed.team.device] if feed.team.device.type == "cuda" else []):
        seed_torch(0, feed.team.device)
        for images, *_ in feed.in_order(batch_size):
            likelihood, kl, _ = net.eval().model.terms(images)
            total += (likelihood - kl).sum()
    return float(feed.team.sum(total)) / len(feed)


def part_measures(net: Probed, feed: Feed) -> dict[str, float]:
    """How well parts follow the image, if the model has parts."""
    if not isinstance(net.model, PartBased):
        return {}
    measures = equivariance(net.model, _first(feed, _MOVED))
    return {name: value for name, value in measures.items() if math.isfinite(value)}


@torch.no_grad()
def pictures(net: Probed, feed: Feed) -> Iterator[tuple[str, bytes]]:
    """PNG files of reconstructions, and of samples and templates where the model has them."""
    for name, mosaic in net.eval().model.pictures(_first(feed, _PICTURED)).items():
        pixels = (255 * mosaic.clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy()
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        yield name, file.getvalue()


def _first(feed: Feed, count: int) -> Tensor:
    alone = Feed(feed.images, feed.preprocessing, Team(feed.team.device))
    return next(alone.in_order(count))[0]


def _whole(share: Tensor, batch_size: int, team: Team) -> Tensor:
    """Every worker's rows of a batch."""
    whole = share.new_zeros(batch_size, *share.shape[1:])
    team.share(whole).copy_(share)
    return team.sum(whole)
