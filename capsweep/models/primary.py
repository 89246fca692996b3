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
        (features, types), self.pose = settings.widths[:2], settings.primary_pose
        self.stem: nn.Module | None
        if settings.stem == "conv":
            (window, padding), self.grid = settings.windows()[0], settings.grid(shape.size)
            sizes = (shape.channels, features, window.kernel, window.stride, padding)
            self.stem, self.conv = None, nn.Conv2d(*sizes, bias=False)
            self.norm: nn.Module = GridNorm(features, relu=True)
        else:
            self.stem, features, self.grid = build_stem(shape, settings)
        self.to_logits = nn.Linear(features, types, bias=False) if activations else None
        self.to_poses = nn.Linear(features, types * settings.pose_entries(0), bias=False)
        self.noise = nn.ModuleDict(
            {
                name: weight_noise(weight, weight[0].numel() ** -0.5, settings.weight_prior)
                for name, weight in self.weights().items()
            }
        )

    def weights(self) -> dict[str, Tensor]:
        layers = {name: getattr(self, name, None) for name in ("conv", "to_logits", "to_poses")}
        return {name: layer.weight for name, layer in layers.items() if layer is not None}

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [H, W, I, B] and poses [H, W, I, C, R, B]."""
        if self.stem is None:
            features_HWFB = self._convolved(images)
        else:
            features_HWFB = self.stem(images).permute(2, 3, 1, 0)
        names = ("to_poses",) if self.to_logits is None else ("to_poses", "to_logits")
        entries, *logits = self._maps(features_HWFB, *names)
        poses = entries.unflatten(2, (-1, *self.pose))
        return logits[0] if logits else poses.new_zeros(poses[:, :, :, 0, 0].shape), poses

    def _convolved(self, images: Tensor) -> Tensor:
        kernel, _ = self.conv.kernel_size
        stride, _ = self.conv.stride
        padding = self.conv.padding
        pixels_HWCB = F.pad(images, [int(padding[0])] * 4).permute(2, 3, 1, 0).contiguous()
        patches = pixels_HWCB.unfold(0, kernel, stride).unfold(1, kernel, stride).movedim(3, -1)
        return self.norm(*self._maps(patches.flatten(2, 4), "conv"))

    def _maps(self, grid_HWFB: Tensor, *names: str) -> list[Tensor]:
        """A product at each position leaves the batch innermost, so nothing is transposed."""
        layers, columns_PFB = [getattr(self, name) for name in names], grid_HWFB.flatten(0, 1)
        weights = [self.noise[name](getattr(self, name).weight).flatten(1) for name in names]
        if all(one.bias is None for one in layers) and suits_the_kernel(weights[0], columns_PFB):
            results = RowMaps.apply(columns_PFB, *weights)
        else:
            pairs = zip(weights, layers, strict=True)
            results = [_product(weight, layer.bias, columns_PFB) for weight, layer in pairs]
        return [result.unflatten(0, grid_HWFB.shape[:2]) for result in results]


def _product(weight: Tensor, bias: Tensor | None, columns_PFB: Tensor) -> Tensor:
    each = weight.expand(len(columns_PFB), -1, -1)
    if bias is None:
        return torch.bmm(each, columns_PFB)
    return torch.baddbmm(bias[:, None], each, columns_PFB)
