"""Looking inside a trained model, for the report. Shapes are those of `models/connectivity.py`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.multimnist import Pairs
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import probing
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.inference import seed_torch
from capsweep.models.geometry import Sides
from capsweep.models.priors.base import Connections
from capsweep.models.priors.dirichlet import DirichletConnections

_ROUTED_IMAGES = 32
Array = NDArray[Any]


@dataclass(frozen=True)
class ClassMaps:
    """[class, height, width] each, at the input's size. Without images, only the first is known."""

    classes: list[str]
    connections: Array  # z over the uniform value, less one; a mean over the part types
    inputs: Array | None
    weighted: Array | None  # Σ a · z over the part types
    grid: Sides  # that the maps were measured on
    field: int | None  # the pixels across that one of its positions sees, if that is known


@torch.no_grad()
def distances_from_uniform(model: Classifier, images: Images | None) -> dict[int, float]:
    """The mean total variation, by layer from 1. Routing that depends on the input needs images.

    A method on formed votes is measured where it calls `softmax_over_parents`.
    """
    layers: Any = model.net.layers
    distances = {}
    if isinstance(getattr(layers[0], "connections", None), Connections):
        for number, layer in enumerate(layers, 1):
            distances[number] = _distance(*_centre(layer.connections))
    elif images is not None:
        batch, _ = _prepared(model, images, _ROUTED_IMAGES)
        by_layer = model.net.routing_weights(batch)  # type: ignore[operator]
        for number, weights in enumerate(by_layer, 1):
            if weights is not None:
                z = weights.movedim(0, -1)
                distances[number] = _distance(z, layers[number - 1].links.evened(z))
    return distances


def _centre(connections: Connections) -> tuple[Tensor, Tensor]:
    """The posterior's centre, scaled to sum to one in each group; and the uniform value."""
    z = connections.centre()
    groups = connections.groups
    return z / groups.spread(groups.total(z)), groups.softmax(torch.zeros_like(z))


def _distance(z: Tensor, uniform: Tensor) -> float:
    return float((z - uniform).abs().sum() / (2 * uniform.sum()))


def class_concentrations(model: Classifier) -> tuple[float, Array] | None:
    """The prior's, and the posterior's [part, class], if each part has a Dirichlet over classes."""
    net: Any = model.net
    connections = net.layers[-1].connections
    if (
        not isinstance(connections, DirichletConnections)
        or net.settings.normalise_over != "objects"
    ):
        return None
    posterior = connections.log_concentration.detach().exp().view(-1, len(model.classes))
    return float(connections.prior), posterior.numpy()


def receptive_fields(net: Any, axis: int) -> tuple[Array, int | None]:
    """Along an axis, the centres and the width, in pixels, of what the class layer's parts see."""
    centres, field = net.settings.receptive_fields(net.layers[-1].shape, axis)
    return np.array(centres), field


@torch.no_grad()
def class_maps(model: Classifier, images: Images | None, most: int) -> ClassMaps:
    """De Sousa Ribeiro et al. 2020, Figure 5, over the first image of each class."""
    net: Any = model.net
    last = net.layers[-1]
    grid = last.shape.grid
    numbers = np.arange(min(most, len(model.classes)))
    rows, field = receptive_fields(net, 0)
    columns, _ = receptive_fields(net, 1)
    height, width = last.shape.image
    down = _spreading(rows, height)
    across = _spreading(columns, width)

    def enlarged(maps_JK: Tensor) -> Array:
        return down @ maps_JK.reshape(-1, *grid).numpy() @ across.T

    inputs = weighted = None
    if images is not None:
        batch, labels = _prepared(model, images, 50 * len(model.classes))
        present, firsts = np.unique(labels.view(len(labels), -1)[:, 0], return_index=True)
        numbers = present[:most]
        batch = batch[firsts[:most]]
        seen = []
        with last.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            net(batch)
        z_KIJ = last.connections()[0][..., numbers]
        weighted = enlarged((seen[0].flatten(0, 1) * z_KIJ).sum(1).T)
        inputs = batch.mean(1).numpy()
    z, uniform = _centre(last.connections)
    connections = enlarged((z / uniform - 1).mean(1).T[numbers])
    return ClassMaps(
        [model.classes[n] for n in numbers], connections, inputs, weighted, grid, field
    )


def _spreading(centres: Array, pixels: int) -> Array:
    """[pixels, centres]: the matrix that interpolates between values at the centres."""
    return np.stack([np.interp(np.arange(pixels), centres, row) for row in np.eye(len(centres))], 1)


def pictures_of(model: Classifier, images: Images) -> dict[str, bytes]:
    """PNG files by name, of an unsupervised model."""
    net: Any = model.net
    with torch.random.fork_rng([]):
        seed_torch(0, torch.device("cpu"))
        return dict(probing.pictures(net, _loader(model, images)))


def _loader(model: Classifier, images: Images) -> Loader:
    shown = Pairs(images, 1, seed=1) if model.config.data.paired else images
    return Loader(shown, model.preprocessing, WorkerGroup(torch.device("cpu")))


def _prepared(model: Classifier, images: Images, count: int) -> tuple[Tensor, Tensor]:
    batch, labels, _ = next(_loader(model, images).in_order(count))
    return batch, labels
