"""The CapsNet of De Sousa Ribeiro et al. 2020, section 4. Shapes are those of `moments.py`."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.dirichlet import DirichletConnections
from capsweep.models.geometry import CAPSULE_WINDOWS, POSE, STEM, ImageShape, Window
from capsweep.models.normalisation import GridNorm, recalibrate
from capsweep.models.routing import UncertainRouting
from capsweep.models.settings import UncertainSettings

_CLASS_GAIN = 3.0  # normalised class logits start this far apart, so that softmax can be sure


class PrimaryCapsules(nn.Module):
    """A convolution, then a linear map from its features to activation logits and poses."""

    def __init__(self, channels: int, features: int, types: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, features, STEM.kernel, STEM.stride, bias=False)
        self.norm = nn.BatchNorm2d(features)
        self.to_logits = nn.Linear(features, types, bias=False)
        self.to_poses = nn.Linear(features, types * POSE**2, bias=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.norm(self.conv(images)).relu_()
        batch, _, side, _ = features.shape
        features_PFB = features.flatten(1).T.contiguous().view(-1, side**2, batch).transpose(0, 1)
        logits, poses = (
            torch.bmm(linear.weight.expand(side**2, -1, -1), features_PFB)
            for linear in (self.to_logits, self.to_poses)
        )
        return logits.view(side, side, -1, batch), poses.view(side, side, -1, POSE, POSE, batch)


class UncertainCapsNet(nn.Module):
    """Primary capsules, two convolutional capsule layers and class capsules.

    Training mode samples the connections; evaluation mode uses their posterior mean.
    """

    def __init__(self, shape: ImageShape, settings: UncertainSettings) -> None:
        super().__init__()
        self.image_shape = (shape.channels, shape.size, shape.size)
        self.settings = settings
        features, *types = *settings.widths, shape.classes
        prior = settings.concentration
        initial = settings.initial_concentration or prior

        self.primary = PrimaryCapsules(shape.channels, features, types[0])
        self.layers = nn.ModuleList()
        size = STEM.positions(shape.size)
        for window, parts, parents in zip(CAPSULE_WINDOWS, types, types[1:], strict=False):
            self.layers.append(UncertainRouting(size, window, parts, parents, prior, initial))
            size = window.positions(size)
        self.layers.append(
            UncertainRouting(
                size, Window(size, 1), types[-2], types[-1], prior, initial, share_weights=True
            )
        )

        self.logit_norms = nn.ModuleList(
            GridNorm(count) if settings.activation_norm else nn.Identity() for count in types
        )
        self.pose_norms = nn.ModuleList(
            GridNorm(count * POSE**2, affine=depth == 0) if settings.pose_norm else nn.Identity()
            for depth, count in enumerate(types[:-1])
        )
        if isinstance(class_norm := self.logit_norms[-1], GridNorm):
            nn.init.constant_(class_norm.weight, _CLASS_GAIN)

    def forward(self, images: Tensor) -> Tensor:
        """[batch, classes] logits, whose softmax is the class probabilities."""
        if images.shape[1:] != self.image_shape:
            raise ValueError(
                f"this model takes [batch, {', '.join(map(str, self.image_shape))}] images, "
                f"not {list(images.shape)}: it has a connection for every position"
            )
        if self.settings.input_norm:
            images = F.layer_norm(images, self.image_shape)
        logits, poses = self.primary(images)
        for layer, logit_norm, pose_norm in zip(
            self.layers, self.logit_norms, self.pose_norms, strict=False
        ):
            logits, poses = layer(logit_norm(logits).sigmoid(), pose_norm(poses))
        logits = self.logit_norms[-1](logits)[0, 0].T.contiguous()
        return logits if self.settings.probabilities == "softmax" else F.logsigmoid(logits)

    def layer_kls(self) -> Tensor:
        """The KL of each routing layer, in nats."""
        return torch.stack([m.kl() for m in self.modules() if isinstance(m, DirichletConnections)])

    def kl(self) -> Tensor:
        """The first term of Equation 7, in nats."""
        return self.layer_kls().sum()

    def recalibrate(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> None:
        """Recompute batch statistics under the mean connections; call it before evaluating."""
        recalibrate(self, batches)
