"""The backbone that every routing method shares: Hinton et al. 2018, Figure 1."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.decoder import Decoder
from capsweep.models.geometry import ImageShape, LayerShape
from capsweep.models.losses import margin_loss, spread_loss
from capsweep.models.normalisation import GridNorm, recalibrate
from capsweep.models.primary import PrimaryCapsules
from capsweep.models.priors.base import Connections
from capsweep.models.priors.gaussian import WeightNoise
from capsweep.models.priors.uniform import FixedConnections
from capsweep.models.routing.base import CapsuleLayer
from capsweep.models.routing.links import Links
from capsweep.models.sampling import sampling
from capsweep.models.settings import CapsuleSettings
from capsweep.models.votes import Form

_CLASS_GAIN = 3.0  # normalised class logits start this far apart, so that softmax can be sure

Grids = tuple[Tensor, Tensor]  # activations [H, W, I, B], or the classes' logits; and poses


class Capsules(NamedTuple):
    """For B images, P positions and J types: `activations` [B, P, J] from 0 to 1, and `poses`
    [B, P, J, D], row by row. The parts of a window have N in place of J.
    """

    activations: Tensor
    poses: Tensor


class CapsNet(nn.Module):
    """Primary capsules, convolutional capsule layers and class capsules.

    Training mode draws from any posterior; evaluation mode uses its mean.
    """

    def __init__(
        self,
        shape: ImageShape,
        settings: CapsuleSettings,
        layer: Callable[[LayerShape, Any], CapsuleLayer],
        own_primary: Callable[[ImageShape, Any], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.image_shape = (shape.channels, shape.size, shape.size)
        self.settings = settings
        self.uses_activations = getattr(layer, "uses_activations", True)
        self.primary: Any
        if own_primary and settings.stem == "conv":
            self.primary = own_primary(shape, settings)
        else:
            self.primary = PrimaryCapsules(shape, settings, self.uses_activations)
        shapes = settings.layer_shapes(shape, self.primary.grid)
        self.layers = nn.ModuleList(layer(one, settings) for one in shapes)

        self.logit_norms, self.pose_norms = nn.ModuleList(), nn.ModuleList()
        for index, types in enumerate([*(one.parts for one in shapes), shape.classes]):
            of_logits, of_poses = settings.affine_norms(index)
            is_class = index == len(shapes)
            normalised = settings.activation_norm and (self.uses_activations or is_class)
            self.logit_norms.append(GridNorm(types, of_logits) if normalised else nn.Identity())
            if not is_class:
                each = 1 if settings.pose_norm == "by_type" else settings.pose_entries(index)
                self.pose_norms.append(
                    GridNorm(types * each, of_poses) if settings.pose_norm else nn.Identity()
                )
        if isinstance(class_norm := self.logit_norms[-1], GridNorm) and class_norm.affine:
            nn.init.constant_(class_norm.weight, _CLASS_GAIN)
        self.decoder = Decoder(shape, settings.pose_size**2) if settings.reconstruction else None

    def forward(self, images: Tensor) -> Tensor:
        """[batch, classes] logits, whose softmax is the class probabilities."""
        return self._logits(self._route(*self._parts(images)))

    def capsules(self, images: Tensor) -> list[Capsules]:
        """The primary capsules first and the classes last, as the next layer gets them."""
        *grids, classes = self._route(*self._parts(images))
        return [*(self._capsules(*grid) for grid in grids), self._class_capsules(*classes)]

    def logits_and_poses(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """With the classes' poses [batch, classes, D], which the decoder takes."""
        grids = self._route(*self._parts(images))
        return self._logits(grids), self._class_capsules(*grids[-1]).poses[:, 0]

    def routing_weights(self, images: Tensor) -> list[Tensor | None]:
        """[B, P, N, J] from each layer's last round, before the parts' activations weight them.

        It is `None` for a method on formed votes that never calls `softmax_over_parents`.
        """
        with self._links_with("seen", list) as links:
            self(images)
            seen: Any = [one.seen for one in links]
        return [w[0].movedim(-1, 0).expand(len(images), -1, -1, -1) if w else None for w in seen]

    def uniform_routing(self) -> AbstractContextManager[object]:
        """Inside it, each part's routing weight is shared equally among its parents."""
        return self._links_with("made_uniform", lambda: True)

    @property
    def has_posterior(self) -> bool:
        drawn = (m for m in self.modules() if isinstance(m, Connections | WeightNoise))
        return any(next(module.parameters(), None) is not None for module in drawn)

    def sample_logits(self, images: Tensor, samples: int) -> Tensor:
        """[samples, batch, classes], each under one draw from the posterior, for evaluation."""
        with sampling(self):
            if self.settings.weight_prior is not None:
                return torch.stack([self(images) for _ in range(samples)])
            parts = self._parts(images)
            return torch.stack([self._logits(self._route(*parts)) for _ in range(samples)])

    def loss(self, logits: Tensor, present: Tensor, progress: Tensor | float) -> Tensor | None:
        """Each image's loss, or `None` for the cross-entropy."""
        if self.settings.loss == "cross_entropy":
            return None
        inverses = {"softmax": Tensor.sigmoid, "proportional": Tensor.exp}
        activations = inverses.get(self.settings.probabilities, Tensor.clone)(logits)
        if self.settings.loss == "spread":
            return spread_loss(activations, present, progress)
        return margin_loss(activations, present)

    def penalty(self) -> Tensor | float:
        """What a user's routing method added to the loss in the last forward pass."""
        return sum(term for layer in self.layers for term in getattr(layer, "terms", ()))

    def kls(self) -> dict[str, Tensor]:
        """In nats: of each layer's connections, and of the weights if they have a posterior."""
        connections = (module for module in self.modules() if isinstance(module, Connections))
        kls = {f"layer{number}": one.kl() for number, one in enumerate(connections, 1)}
        primary = self.primary.weights() if isinstance(self.primary, PrimaryCapsules) else {}
        weights: list[Any] = [(self.primary.noise[name], w) for name, w in primary.items()]
        weights += [(layer.noise, layer.weights) for layer in self.layers]
        of_weights = [noise.kl(mean) for noise, mean in weights if isinstance(noise, WeightNoise)]
        return kls | ({"weights": torch.stack(of_weights).sum()} if of_weights else {})

    def kl(self) -> Tensor:
        """The first term of De Sousa Ribeiro et al. 2020, Equation 7, in nats."""
        return sum(self.kls().values(), next(self.parameters()).new_zeros(()))

    def recalibrate(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Recompute batch statistics under the mean connections; call it before evaluating."""
        recalibrate(self, batches)

    def folded(self) -> "CapsNet":
        """A faster copy that gives evaluation mode's outputs, and cannot train or sample."""
        return fold(self)

    def use_form(self, form: Form) -> "CapsNet":
        """Choose how the votes are computed. Returns the model."""
        for module in self.modules():
            if isinstance(module, CapsuleLayer):
                module.form = form
            elif hasattr(module, "fused"):
                module.fused = form == "triton"  # type: ignore[assignment]
        return self

    def _parts(self, images: Tensor) -> Grids:
        if images.shape[1:] != self.image_shape:
            raise ValueError(
                f"this model takes [batch, {', '.join(map(str, self.image_shape))}] images, "
                f"not {list(images.shape)}: its layers are made for one size"
            )
        if self.settings.input_norm:
            images = F.layer_norm(images, self.image_shape)
        return self._normalised(0, *self.primary(images))

    def _route(self, active: Tensor, poses: Tensor) -> list[Grids]:
        grids = [(active, poses)]
        for index in range(len(self.layers)):
            grids.append(self._layer(index, *grids[-1]))
        return grids

    def _layer(self, index: int, *inputs: Tensor) -> Grids:
        logits, poses = self.layers[index](*inputs)
        if index + 1 == len(self.layers):
            return self.logit_norms[-1](logits), poses
        return self._normalised(index + 1, logits, poses)

    def _logits(self, grids: list[Grids]) -> Tensor:
        logits = grids[-1][0][0, 0].T.contiguous()
        if self.settings.probabilities == "softmax_of_activations":
            return logits.sigmoid()
        return logits if self.settings.probabilities == "softmax" else F.logsigmoid(logits)

    def _capsules(self, active_HWIB: Tensor, poses_HWICRB: Tensor) -> Capsules:
        layer: Any = self.layers[0]
        poses_PDIB = poses_HWICRB.transpose(3, 4).flatten(3, 4).flatten(0, 1).transpose(1, 2)
        active, poses = layer._as_capsules(active_HWIB.flatten(0, 1)[:, None], poses_PDIB)
        return Capsules(active[:, 0].movedim(-1, 0), poses.permute(3, 0, 2, 1))

    def _class_capsules(self, logits: Tensor, poses: Tensor) -> Capsules:
        active = logits.sigmoid()
        return Capsules(active[0].movedim(-1, 0), self._capsules(active, poses).poses)

    @contextmanager
    def _links_with(self, name: str, value: Callable[[], object]) -> Iterator[list[Links]]:
        earlier = {one: getattr(one, name) for one in self.modules() if isinstance(one, Links)}
        try:
            for links in earlier:
                setattr(links, name, value())
            yield list(earlier)
        finally:
            for links, was in earlier.items():
                setattr(links, name, was)

    def _normalised(self, index: int, logits: Tensor, poses: Tensor) -> Grids:
        poses = self.pose_norms[index](poses)
        if not self.uses_activations:
            return torch.ones_like(logits), poses
        return self.logit_norms[index](logits).sigmoid(), poses


@torch.no_grad()
def fold(net: CapsNet) -> CapsNet:
    """The mean z becomes a constant, and the three widest normalisations go into the weights.

    Those between routing layers stay: they scale each entry of a pose, which no W can do.
    """
    net = copy.deepcopy(net).eval().requires_grad_(False)
    net.decoder = None
    if isinstance(primary := net.primary, PrimaryCapsules):
        if primary.stem is None:
            primary.norm = _absorb(primary.conv, primary.norm)
        net.pose_norms[0] = _absorb(primary.to_poses, net.pose_norms[0])
        if primary.to_logits is not None:
            net.logit_norms[0] = _absorb(primary.to_logits, net.logit_norms[0])
    for layer in net.layers:
        if isinstance(connections := getattr(layer, "connections", None), Connections):
            layer.connections = FixedConnections(connections())
    return net.eval()


def _absorb(layer: nn.Conv2d | nn.Linear, norm: nn.Module) -> nn.Module:
    """Returns what is left of `norm`."""
    if isinstance(norm, GridNorm):
        each = len(layer.weight) // norm.num_features  # a type's entries may share theirs
        scale, shift = (part[:, None].expand(-1, each).flatten() for part in norm.as_affine())
        layer.weight *= scale.view(-1, *[1] * (layer.weight.ndim - 1))
        layer.bias = nn.Parameter(shift, requires_grad=False)
    return nn.ReLU(inplace=True) if isinstance(norm, GridNorm) and norm.relu else nn.Identity()
