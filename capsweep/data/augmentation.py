"""Random changes to training images, beyond their shift. Each image has a draw of its own.

The draws are made on the CPU before an epoch, so a step that applies them needs no random numbers.
"""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from capsweep.data.settings import DataSettings
from capsweep.data.sizes import Shape

# The columns of a draw.
_ANGLE = 0
_SCALES = slice(1, 3)
_SHEARS = slice(3, 5)
_FLIP = 5
_CONTRAST = 6
_BRIGHTNESS = 7


@dataclass(frozen=True)
class Augmentation:
    """The settings under `data` that have these names."""

    train_rotation: float = 0
    scale: float = 0
    shear: float = 0
    flip: bool = False
    contrast: float = 0
    brightness: float = 0
    stereo: bool = False

    @classmethod
    def of(cls, data: DataSettings) -> Self:
        return cls(**{field.name: getattr(data, field.name) for field in fields(cls)})

    @property
    def warps(self) -> bool:
        return bool(self.train_rotation or self.scale or self.shear)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """[count, 8], each column uniform within ± its range."""
        geometry = [self.train_rotation, self.scale, self.scale, self.shear, self.shear, self.flip]
        ranges = torch.tensor([*geometry, self.contrast, self.brightness])
        return (2 * torch.rand(count, len(ranges), generator=generator) - 1) * ranges

    def warped(self, images: Tensor, draws: Tensor, moves_B2: Tensor, shape: Shape) -> Tensor:
        """Scaled, sheared and turned about their centres, then moved and cut to `shape`.

        `moves_B2` is each image's move down and to the right.
        """
        angle = draws[:, _ANGLE].deg2rad()
        across, down = draws[:, _SHEARS].unbind(1)
        cos, sin = angle.cos(), angle.sin()
        one = torch.ones_like(angle)
        turn = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
        shear = torch.stack([1 + across * down, across, down, one], 1).view(-1, 2, 2)
        # From the result's pixels back to the image's. It is never singular, and never mirrors.
        back_B22 = (shear[..., None] * turn[:, None]).sum(2) / (1 + draws[:, _SCALES, None])
        height, width = images.shape[2:]
        ys_BH = _steps(height, shape[0], images.device) - moves_B2[:, :1]
        xs_BW = _steps(width, shape[1], images.device) - moves_B2[:, 1:]
        # The map works in pixels, where a turn is a true one. The grid spans -1 to 1 on each side.
        to_grid_B22 = torch.stack([back_B22[:, 0] * (2 / width), back_B22[:, 1] * (2 / height)], 1)
        by_x, by_y = to_grid_B22[..., None, None].unbind(2)
        grid_B2HW = by_x * xs_BW[:, None, None] + by_y * ys_BH[:, None, :, None]
        is_a_crop = height >= shape[0] and width >= shape[1] and (height, width) != shape
        return F.grid_sample(
            images,
            grid_B2HW.permute(0, 2, 3, 1).to(images.dtype),
            padding_mode="border" if is_a_crop else "zeros",  # a crop has no black around it
            align_corners=False,
        )

    def flipped(self, images: Tensor, draws: Tensor) -> Tensor:
        if not self.flip:
            return images
        mirrored = images.flip(1, 3) if self.stereo else images.flip(3)  # a mirror swaps cameras
        return torch.where(draws[:, _FLIP, None, None, None] > 0, mirrored, images)

    def jittered(self, images: Tensor, draws: Tensor) -> Tensor:
        """Contrast is about the image's mean. Nothing is clipped."""
        if not (self.contrast or self.brightness):
            return images
        contrast = draws[:, _CONTRAST, None, None, None]
        brightness = draws[:, _BRIGHTNESS, None, None, None]
        offset = brightness - contrast * images.mean((1, 2, 3), keepdim=True)
        return torch.addcmul(offset, images, 1 + contrast)


def _steps(before: int, after: int, device: torch.device) -> Tensor:
    """Where the result's pixels lie along one axis, from the image's centre."""
    first = (1 - before) / 2 - (after - before) // 2  # so that an unchanged image is not blurred
    return torch.arange(after, device=device) + first
