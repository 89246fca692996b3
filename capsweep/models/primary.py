"""The stem and primary capsules.

Shapes: H, W grid; P its positions; F features; I capsule types; C, R a pose; B batch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.geometry import ImageShape
from capsweep.models.native.linear import RowMap, suits_the_kernel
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
            self.norm: nn.Module = GridNorm(features)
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
        poses = self._map("to_poses", features_HWFB).unflatten(2, (-1, *self.pose))
        if self.to_logits is None:
            return poses.new_zeros(poses[:, :, :, 0, 0].shape), poses
        return self._map("to_logits", features_HWFB), poses

    def _convolved(self, images: Tensor) -> Tensor:
        kernel, _ = self.conv.kernel_size
        stride, _ = self.conv.stride
        padding = self.conv.padding
        pixels_HWCB = F.pad(images, [int(padding[0])] * 4).permute(2, 3, 1, 0).contiguous()
        patches = pixels_HWCB.unfold(0, kernel, stride).unfold(1, kernel, stride).movedim(3, -1)
        return self.norm(self._map("conv", patches.flatten(2, 4))).relu_()

    def _map(self, name: str, grid_HWFB: Tensor) -> Tensor:
        """A product at each position leaves the batch innermost, so nothing is transposed."""
        layer, columns_PFB = getattr(self, name), grid_HWFB.flatten(0, 1)
        weight = self.noise[name](layer.weight).flatten(1)
        each = weight.expand(len(columns_PFB), -1, -1)
        if layer.bias is not None:
            result = torch.baddbmm(layer.bias[:, None], each, columns_PFB)
        elif suits_the_kernel(weight, columns_PFB):
            result = RowMap.apply(weight, columns_PFB)
        else:
            result = torch.bmm(each, columns_PFB)
        return result.unflatten(0, grid_HWFB.shape[:2])
