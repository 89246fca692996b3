"""The convolutions and primary capsules of the rivals' released networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models import authors_settings as kinds
from capsweep.models.baselines import Convolution, convolution
from capsweep.models.efficient_settings import EfficientSettings
from capsweep.models.geometry import ImageShape
from capsweep.models.routing.base import he_normal, truncated_normal
from capsweep.models.settings import CapsuleSettings

_KERAS_EPSILON = 1e-3


class ConvPrimary(nn.Module):
    """A stem and two heads, all on [batch, features, height, width] maps."""

    def __init__(
        self,
        shape: ImageShape,
        settings: CapsuleSettings,
        stem: list[nn.Module],
        to_poses: nn.Module,
        to_logits: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.grid = settings.grid(shape.sides)
        self.pose = settings.primary_pose
        self.stem = nn.Sequential(*stem)
        self.to_poses = to_poses
        self.to_logits = to_logits

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and poses, in the layout of `PrimaryCapsules`."""
        maps = self.stem(images.clone(memory_format=torch.channels_last))
        poses = _batch_last(self.to_poses(maps)).unflatten(2, (-1, *self.pose))
        if self.to_logits is None:
            return torch.zeros_like(poses[:, :, :, 0, 0]), poses
        return _batch_last(self.to_logits(maps)), poses


def em(shape: ImageShape, settings: kinds.AuthorsEmSettings) -> ConvPrimary:
    """The backbone's convolution with a bias, and no normalisation."""
    window, padding = settings.windows()[0]
    filters, types = settings.widths[:2]
    first = Convolution(shape.channels, filters, window.kernel, window.stride, padding)
    to_poses = nn.Conv2d(filters, types * settings.pose_size**2, 1, bias=False)
    to_logits = nn.Sequential(_initialised(nn.Conv2d(filters, types, 1, bias=False), 3), _LessOne())
    stem = [_initialised(first, 0.05), nn.ReLU(inplace=True)]
    return ConvPrimary(shape, settings, stem, _initialised(to_poses, 0.5), to_logits)


def dynamic(shape: ImageShape, settings: kinds.AuthorsDynamicSettings) -> ConvPrimary:
    first, second = settings.convolutions(shape.sides)
    filters, types = settings.widths[:2]
    stem = [_initialised(nn.Conv2d(shape.channels, filters, *first), 0.05), nn.ReLU(inplace=True)]
    to_poses = _SharedAmongTypes(filters, types * settings.primary_size, *second)
    to_poses.types = types
    return ConvPrimary(shape, settings, stem, _initialised(to_poses, 0.1))


def self_routing(shape: ImageShape, settings: kinds.AuthorsSelfRoutingSettings) -> ConvPrimary:
    """The filters double at each stride, up to the first of `widths`."""
    filters, types = settings.widths[:2]
    convolutions = settings.convolutions(shape.sides)
    stem: list[nn.Module] = []
    before = shape.channels
    for (_, stride, _), divisor in zip(convolutions, (8, 4, 4, 2, 2, 1), strict=True):
        after = max(1, filters // divisor)
        stem += [*convolution(before, after, stride), nn.ReLU(inplace=True)]
        before = after
    to_poses = convolution(filters, types * settings.pose_size**2)[0]  # `pose_norm` follows
    return ConvPrimary(shape, settings, stem, to_poses, nn.Sequential(*convolution(filters, types)))


def inverted_attention(
    shape: ImageShape, settings: kinds.AuthorsInvertedAttentionSettings
) -> ConvPrimary:
    """A ResNet of three blocks at half the filters, then four at half the size."""
    filters, types = settings.widths[:2]
    half = max(1, filters // 2)
    stem = [*convolution(shape.channels, half), nn.ReLU(inplace=True)]
    for _ in range(3):
        stem.append(_Residual(half, half, 1))
    stem.append(_Residual(half, filters, 2))
    for _ in range(3):
        stem.append(_Residual(filters, filters, 1))
    to_poses = nn.Conv2d(filters, types * settings.pose_size**2, 1, bias=False)
    return ConvPrimary(shape, settings, stem, to_poses)


def heinsen(shape: ImageShape, settings: kinds.HeinsenSettings) -> ConvPrimary:
    filters, types = settings.widths[:2]
    before = shape.channels + 2
    stem: list[nn.Module] = [_WithCoordinates()]
    for sizes in settings.convolutions(shape.sides):
        layer = nn.Conv2d(before, filters, *sizes)
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        stem += [nn.BatchNorm2d(before), layer, nn.SiLU()]
        before = filters
    pose_entries = types * settings.pose_size**2
    to_poses = nn.Sequential(nn.BatchNorm2d(filters), nn.Conv2d(filters, pose_entries, 1))
    to_logits = nn.Sequential(nn.BatchNorm2d(filters), nn.Conv2d(filters, types, 1))
    return ConvPrimary(shape, settings, stem, to_poses, to_logits)


def efficient(shape: ImageShape, settings: EfficientSettings) -> ConvPrimary:
    """Four convolutions, then a depthwise one that covers all of the maps."""
    filters, types = settings.widths[:2]
    is_mnist = settings.network_for(shape.sides) == "mnist"
    stem: list[nn.Module] = []
    before = shape.channels
    for sizes, divisor in zip(settings.convolutions(shape.sides), (4, 2, 2, 1), strict=True):
        after = max(1, filters // divisor)
        layer = Convolution(before, after, *sizes)
        layer.weight.data = he_normal(layer.weight.shape, fan_in=layer.weight[0].numel())
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        if is_mnist:
            stem += [layer, nn.ReLU(), nn.BatchNorm2d(after, _KERAS_EPSILON)]
        else:
            stem += [layer, nn.LeakyReLU(0.3), _instance_norm(after)]
        before = after
    entries = types * settings.primary_size
    maps = settings.maps(shape.sides)
    to_poses = nn.Conv2d(filters, entries, maps, groups=math.gcd(filters, entries))
    nn.init.xavier_uniform_(to_poses.weight)
    nn.init.zeros_(to_poses.bias)  # type: ignore[arg-type]
    return ConvPrimary(shape, settings, stem, to_poses)


def _instance_norm(features: int) -> nn.Module:
    norm = nn.GroupNorm(features, features, _KERAS_EPSILON)
    for parameter in norm.parameters():
        nn.init.uniform_(parameter, -0.05, 0.05)
    return norm


class _LessOne(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits - 1


class _SharedAmongTypes(nn.Conv2d):
    """The release routes the features once, uniformly, which divides them by the types."""

    types = 1

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input / self.types, self.weight, self.bias, self.stride)


class _Residual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        first = convolution(channels, filters, stride)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *convolution(filters, filters))
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend(convolution(channels, filters, stride, kernel=1, padding=0))

    def forward(self, maps: Tensor) -> Tensor:
        return (self.body(maps) + self.shortcut(maps)).relu_()


class _WithCoordinates(nn.Module):
    """Adds each pixel's row and column as channels, from −1 to 1."""

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        rows = torch.linspace(-1, 1, height, device=images.device, dtype=images.dtype)
        columns = torch.linspace(-1, 1, width, device=images.device, dtype=images.dtype)
        blank = torch.zeros_like(images[:, :1])
        maps = torch.cat([images, blank + rows[:, None], blank + columns], 1)
        return maps.contiguous(memory_format=torch.channels_last)


def _initialised(layer: nn.Conv2d, deviation: float) -> nn.Conv2d:
    layer.weight.data = truncated_normal(layer.weight.shape, deviation)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, 0.1)
    return layer


def _batch_last(maps: Tensor) -> Tensor:
    return maps.permute(2, 3, 1, 0).contiguous()
