"""Preparing and augmenting whole batches, on the device that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from capsweep.data.augmentation import Augmentation
from capsweep.data.settings import DataSettings
from capsweep.data.sizes import Fit, Shape, as_shape, centred, scaled_to_fit, side_or_shape

_SMALLEST_DEVIATION = 1 / 255  # so that a blank image stays finite


@dataclass(frozen=True)
class Preprocessing:
    """Resize, standardise, then crop or place on black. Takes bytes, or floats in [0, 1].

    `data.rotation` comes before all that, as it does in a test image or a user's turned file.
    Images keep their proportions, unless it `stretches`; see `fitting.keeps_its_size`.
    """

    channels: int
    size: int | Shape
    resize: int | Shape
    shift: int = 0
    rotation: float = 0
    standardise: bool | str = False
    augmentation: Augmentation = field(default_factory=Augmentation)
    stretches: bool = False
    box_filter: bool = False

    @classmethod
    def of(cls, data: DataSettings, channels: int) -> "Preprocessing":
        size = side_or_shape(data.shape)
        resize = side_or_shape(data.resized_shape)
        placing = (size, resize, data.shift, data.rotation)
        stretches = data.fit == "stretch" and data.is_square
        box = data.filter == "box"
        return cls(channels, *placing, data.standardise, Augmentation.of(data), stretches, box)

    @property
    def shape(self) -> Shape:
        return as_shape(self.size)

    def plain(self, pixels_BCHW: Tensor, framed: bool = False) -> Tensor:
        """The images for evaluation, centred. A `framed` image is already the whole canvas."""
        images = self._scaled(pixels_BCHW, self.size if framed else self.resize)
        return self._after_crop(_canvas(images, self.shape))

    def turned(self, pixels_BCHW: Tensor, degrees_B: Tensor) -> Tensor:
        """Only the rotation, which comes before the rest of the preparation."""
        return _rotate(_as_floats(pixels_BCHW), degrees_B)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """A row for each image: its move down and right, its angle, then `Augmentation.draw`."""
        moves = torch.randint(-self.shift, self.shift + 1, (count, 2), generator=generator)
        angles = self.rotation * (2 * torch.rand(count, 1, generator=generator) - 1)
        return torch.cat([moves, angles, self.augmentation.draw(count, generator)], dim=1)

    def augmented(self, pixels_BCHW: Tensor, draws: Tensor) -> Tensor:
        moves_B2 = draws[:, :2]
        degrees_B = draws[:, 2]
        others = draws[:, 3:]
        images = self.turned(pixels_BCHW, degrees_B) if self.rotation else pixels_BCHW
        images = self._scaled(images, self.resize)
        if self.augmentation.warps:
            images = self.augmentation.warped(images, others, moves_B2, self.shape)
        else:
            images = self._placed(images, moves_B2)
        images = self.augmentation.flipped(images, others)
        return self.augmentation.jittered(self._after_crop(images), others)

    def with_margin(self, images: Tensor) -> Tensor:
        """Resized images, cropped or padded to all that a shift can bring into view."""
        height, width = self.shape
        return _canvas(images, (height + 2 * self.shift, width + 2 * self.shift))

    def _placed(self, images: Tensor, moves_B2: Tensor) -> Tensor:
        height, width = self.shape
        images = self.with_margin(images)
        if not self.shift:
            return images
        crops = images.unfold(2, height, 1).unfold(3, width, 1)
        top, left = (self.shift - moves_B2.long()).unbind(1)
        return crops[torch.arange(len(images), device=images.device), :, top, left]

    def with_channels(self, images: Tensor) -> Tensor:
        """Colour becomes grey, or grey is repeated, as the model needs."""
        if images.shape[1] == 3 and self.channels == 1:
            red, green, blue = images.split(1, dim=1)
            return 0.299 * red + 0.587 * green + 0.114 * blue
        return images.expand(-1, self.channels, -1, -1)

    def resized_shape(self, image: Sequence[int], size: int | Shape) -> Shape:
        """The height and width that `resized` gives images of the height and width `image`."""
        return scaled_to_fit(image, as_shape(size), "stretch" if self.stretches else "pad")

    def resized(self, images: Tensor, size: int | Shape) -> Tensor:
        """Floats with the model's channels. A second call changes nothing."""
        images = self.with_channels(_as_floats(images))
        return interpolated(images, self.resized_shape(images.shape[2:], size), self.box_filter)

    def _scaled(self, images: Tensor, size: int | Shape) -> Tensor:
        images = self.resized(images, size)
        return _standardised(images, (1, 2, 3)) if self.standardise is True else images

    def _after_crop(self, images: Tensor) -> Tensor:
        return _standardised(images, (2, 3)) if self.standardise == "after_crop" else images


def fitted_batch(pixels_BCHW: Tensor, shape: Shape, fit: Fit) -> Tensor:
    """As `fitting.fitted_array`, in floats and on any device."""
    images = _as_floats(pixels_BCHW)
    images = interpolated(images, scaled_to_fit(images.shape[2:], shape, fit))
    images = images[:, :, *centred(shape, images.shape[2:])]
    edges = [images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]]
    background = torch.cat(edges, dim=2).median(2).values
    canvas = background[:, :, None, None].repeat(1, 1, *shape)
    canvas[:, :, *centred(images.shape[2:], shape)] = images
    return canvas


def interpolated(images: Tensor, shape: Shape, box_filter: bool = False) -> Tensor:
    if images.shape[2:] == shape:
        return images
    if box_filter:
        return F.interpolate(images, shape, mode="area")
    return F.interpolate(images, shape, mode="bilinear", antialias=True)


def _as_floats(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images * (1 / 255)


def _standardised(images: Tensor, over: tuple[int, ...]) -> Tensor:
    centred = images - images.mean(over, keepdim=True)  # torch.std_mean is slower on a CPU
    variance = (centred * centred).mean(over, keepdim=True)
    return centred * variance.clamp_min(_SMALLEST_DEVIATION**2).rsqrt()


def _canvas(images: Tensor, shape: Shape) -> Tensor:
    """Crop or pad about the centre."""
    if images.shape[2:] == shape:
        return images
    down = shape[0] - images.shape[2]
    across = shape[1] - images.shape[3]
    return F.pad(images, [across // 2, across - across // 2, down // 2, down - down // 2])


def _rotate(images: Tensor, degrees_B: Tensor) -> Tensor:
    cos, sin = degrees_B.deg2rad().cos(), degrees_B.deg2rad().sin()
    aspect = images.shape[2] / images.shape[3]  # the grid runs from -1 to 1 along both sides
    entries = [cos, -sin * aspect, 0 * cos, sin / aspect, cos, 0 * cos]
    matrices = torch.stack(entries, dim=1).view(-1, 2, 3)
    grid = F.affine_grid(matrices.to(images.dtype), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)
