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
        self.image_shape = (shape.channels, *shape.sides)
        self.settings = settings
        self.uses_activations = getattr(layer, "uses_activations", True)
        self.primary: Any
        if own_primary and settings.stem == "conv":
            self.primary = own_primary(shape, settings)
        else:
            self.primary = PrimaryCapsules(shape, settings, self.uses_activations)
        shapes = settings.layer_shapes(shape, self.primary.grid)
        self.layers = nn.ModuleList(layer(layer_shape, settings) for layer_shape in shapes)

        self.logit_norms = nn.ModuleList()
        self.pose_norms = nn.ModuleList()
        for index, layer_shape in enumerate(shapes):
            self._add_norms(index, layer_shape.parts)
        self.logit_norms.append(self._class_norm(shape.classes))
        self.decoder = Decoder(shape, settings.pose_size**2) if settings.reconstruction else None

    def _add_norms(self, index: int, types: int) -> None:
        """Add the batch norms of the logits and the poses that enter a routing layer."""
        settings = self.settings
        affine_logits, affine_poses = settings.affine_norms(index)
        if settings.activation_norm and self.uses_activations:
            self.logit_norms.append(GridNorm(types, affine_logits))
        else:
            self.logit_norms.append(nn.Identity())
        if settings.pose_norm == "by_type":
            self.pose_norms.append(GridNorm(types, affine_poses))
        elif settings.pose_norm:
            self.pose_norms.append(GridNorm(types * settings.pose_entries(index), affine_poses))
        else:
            self.pose_norms.append(nn.Identity())

    def _class_norm(self, classes: int) -> nn.Module:
        if not self.settings.activation_norm:
            return nn.Identity()
        affine, _ = self.settings.affine_norms(len(self.layers))
        norm = GridNorm(classes, affine)
        if affine:
            nn.init.constant_(norm.weight, _CLASS_GAIN)
        return norm

    def forward(self, images: Tensor) -> Tensor:
        """[batch, classes] logits, whose softmax is the class probabilities."""
        return self._logits(self._route(*self._parts(images)))

    def capsules(self, images: Tensor) -> list[Capsules]:
        """The primary capsules first and the classes last, as the next layer gets them."""
        *grids, classes = self._route(*self._parts(images))
        below = [self._capsules(*grid) for grid in grids]
        return [*below, self._class_capsules(*classes)]

    def logits_and_poses(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the classes' poses [batch, classes, D], which the decoder takes."""
        grids = self._route(*self._parts(images))
        return self._logits(grids), self._class_capsules(*grids[-1]).poses[:, 0]

    def routing_weights(self, images: Tensor) -> list[Tensor | None]:
        """[B, P, N, J] from each layer's last round, before the parts' activations weight them.

        It is `None` for a method on formed votes that never calls `softmax_over_parents`.
        """
        weights: list[Tensor | None] = []
        with self._links_with("seen", list) as all_links:
            self(images)
            for links in all_links:
                if links.seen:
                    weights.append(links.seen[0].movedim(-1, 0).expand(len(images), -1, -1, -1))
                else:
                    weights.append(None)
        return weights

    def uniform_routing(self) -> AbstractContextManager[object]:
        """Inside it, each part's routing weight is shared equally among its parents."""
        return self._links_with("made_uniform", lambda: True)

    @property
    def has_posterior(self) -> bool:
        for module in self.modules():
            if isinstance(module, Connections | WeightNoise) and list(module.parameters()):
                return True
        return False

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
        if self.settings.probabilities == "softmax":
            activations = logits.sigmoid()
        elif self.settings.probabilities == "proportional":
            activations = logits.exp()
        else:  # the logits are the activations
            activations = logits.clone()
        if self.settings.loss == "spread":
            return spread_loss(activations, present, progress)
        return margin_loss(activations, present)

    def penalty(self) -> Tensor | float:
        """What a user's routing method added to the loss in the last forward pass."""
        terms: list[Tensor] = []
        for layer in self.layers:
            terms += getattr(layer, "terms", ())
        return sum(terms)

    def kls(self) -> dict[str, Tensor]:
        """In nats: of each layer's connections, and of the weights if they have a posterior."""
        kls: dict[str, Tensor] = {}
        for module in self.modules():
            if isinstance(module, Connections):
                kls[f"layer{len(kls) + 1}"] = module.kl()
        of_weights = self._weight_kls()
        if of_weights:
            kls["weights"] = torch.stack(of_weights).sum()
        return kls

    def _weight_kls(self) -> list[Tensor]:
        pairs: list[Any] = []
        if isinstance(self.primary, PrimaryCapsules):
            for name, weights in self.primary.weights().items():
                pairs.append((self.primary.noise[name], weights))
        for layer in self.layers:
            pairs.append((layer.noise, layer.weights))
        return [noise.kl(mean) for noise, mean in pairs if isinstance(noise, WeightNoise)]

    def kl(self) -> Tensor:
        """The first term of De Sousa Ribeiro et al. 2020, Equation 7, in nats."""
        return sum(self.kls().values(), next(self.parameters()).new_zeros(()))

    def recalibrate(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Recompute batch statistics under the mean connections; call it before evaluating."""
        recalibrate(self, batches)

    def folded(self) -> "CapsNet":
        """A faster copy that gives evaluation mode's outputs, and cannot train or sample."""
        return _folded_copy(self)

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
        if self.settings.probabilities == "proportional":
            return F.logsigmoid(logits)
        return logits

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
        """Give an attribute of every layer's `Links` a new `value()` for the length of a block."""
        earlier = {}
        for module in self.modules():
            if isinstance(module, Links):
                earlier[module] = getattr(module, name)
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
def _folded_copy(net: CapsNet) -> CapsNet:
    """The mean z becomes a constant, and the three widest normalisations go into the weights.

    Those between routing layers stay: they scale each entry of a pose, which no W can do.
    """
    net = copy.deepcopy(net).eval().requires_grad_(False)
    net.decoder = None
    primary = net.primary
    if isinstance(primary, PrimaryCapsules):
        if primary.stem is None:
            primary.norm = _absorb(primary.conv, primary.norm)
        net.pose_norms[0] = _absorb(primary.to_poses, net.pose_norms[0])
        if primary.to_logits is not None:
            net.logit_norms[0] = _absorb(primary.to_logits, net.logit_norms[0])
    for layer in net.layers:
        connections = getattr(layer, "connections", None)
        if isinstance(connections, Connections):
            layer.connections = FixedConnections(connections())
    return net.eval()


def _absorb(layer: nn.Conv2d | nn.Linear, norm: nn.Module) -> nn.Module:
    """Fold a batch norm into the layer before it. Returns what is left: its ReLU, or nothing."""
    if not isinstance(norm, GridNorm):
        return nn.Identity()
    each = len(layer.weight) // norm.num_features  # a type's entries may share theirs
    scale, shift = norm.as_affine()
    scale = scale[:, None].expand(-1, each).flatten()
    shift = shift[:, None].expand(-1, each).flatten()
    trailing_axes = [1] * (layer.weight.ndim - 1)
    layer.weight *= scale.view(-1, *trailing_axes)
    layer.bias = nn.Parameter(shift, requires_grad=False)
    return nn.ReLU(inplace=True) if norm.relu else nn.Identity()
