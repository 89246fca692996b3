"""The stem and primary capsules.

Shapes: H, W grid; P its positions; F features; I capsule types; C, R a pose; B batch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.geometry import ImageShape
from capsweep.models.native.linear import RowMaps, suits_the_kernel
from capsweep.models.normalisation import GridNorm
from capsweep.models.priors.gaussian import weight_noise
from capsweep.models.settings import CapsuleSettings
from capsweep.models.stems import build_stem


class PrimaryCapsules(nn.Module):
    """A stem, then a linear map from its features to activation logits and poses."""

    def __init__(self, shape: ImageShape, settings: CapsuleSettings, activations: bool) -> None:
        super().__init__()
        features, types = settings.widths[:2]
        self.pose = settings.primary_pose
        self.stem: nn.Module | None
        if settings.stem == "conv":
            window, padding = settings.windows()[0]
            self.grid = settings.grid(shape.sides)
            self.stem = None
            self.conv = nn.Conv2d(
                shape.channels, features, window.kernel, window.stride, padding, bias=False
            )
            self.norm: nn.Module = GridNorm(features, relu=True)
        else:
            self.stem, features, self.grid = build_stem(shape, settings)
        self.to_logits = nn.Linear(features, types, bias=False) if activations else None
        self.to_poses = nn.Linear(features, types * settings.pose_entries(0), bias=False)
        self.noise = nn.ModuleDict()
        for name, weight in self.weights().items():
            spread = weight[0].numel() ** -0.5
            self.noise[name] = weight_noise(weight, spread, settings.weight_prior)

    def weights(self) -> dict[str, Tensor]:
        """The weights that may have a posterior, by the name of their layer."""
        weights = {}
        for name in ("conv", "to_logits", "to_poses"):
            layer = getattr(self, name, None)
            if layer is not None:
                weights[name] = layer.weight
        return weights

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [H, W, I, B] and poses [H, W, I, C, R, B]."""
        if self.stem is None:
            features_HWFB = self._convolved(images)
        else:
            features_HWFB = self.stem(images).permute(2, 3, 1, 0)
        if self.to_logits is None:
            (entries,) = self._maps(features_HWFB, "to_poses")
            poses = entries.unflatten(2, (-1, *self.pose))
            return poses.new_zeros(poses[:, :, :, 0, 0].shape), poses
        entries, logits = self._maps(features_HWFB, "to_poses", "to_logits")
        return logits, entries.unflatten(2, (-1, *self.pose))

    def _convolved(self, images: Tensor) -> Tensor:
        kernel, _ = self.conv.kernel_size
        stride, _ = self.conv.stride
        padding = int(self.conv.padding[0])
        if padding:
            images = F.pad(images, [padding] * 4)
        pixels_HWCB = images.permute(2, 3, 1, 0).contiguous()
        patches = pixels_HWCB.unfold(0, kernel, stride).unfold(1, kernel, stride).movedim(3, -1)
        return self.norm(*self._maps(patches.flatten(2, 4), "conv"))

    def _maps(self, grid_HWFB: Tensor, *names: str) -> list[Tensor]:
        """Apply the named layers as a product at each position, which keeps the batch innermost."""
        columns_PFB = grid_HWFB.flatten(0, 1)
        weights = []
        biases = []
        for name in names:
            layer = getattr(self, name)
            weights.append(self.noise[name](layer.weight).flatten(1))
            biases.append(layer.bias)
        if all(bias is None for bias in biases) and suits_the_kernel(weights[0], columns_PFB):
            results = RowMaps.apply(columns_PFB, *weights)
        else:
            results = []
            for weight, bias in zip(weights, biases, strict=True):
                results.append(_product(weight, bias, columns_PFB))
        return [result.unflatten(0, grid_HWFB.shape[:2]) for result in results]


def _product(weight: Tensor, bias: Tensor | None, columns_PFB: Tensor) -> Tensor:
    each = weight.expand(len(columns_PFB), -1, -1)
    if bias is None:
        return torch.bmm(each, columns_PFB)
    return torch.baddbmm(bias[:, None], each, columns_PFB)
