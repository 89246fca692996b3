"""Warping templates onto an image, each within a small window about its own centre.

The cost thus follows the window's area and not the image's. Poses are in template units: the
identity draws a template pixel for pixel at the image's centre, and a shift of 1 is half a
template's side.

Shapes: B images, M parts, C channels, W pixels of a window, S the image's side, T a template's.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.native.compiler import library_for
from capsweep.models.native.warp import Warp
from capsweep.models.unsupervised.base import Accelerated

_TEMPLATE_PACE = 10.0
_FLATTEST = 0.2  # a smaller determinant counts as this, which bounds an inverse's gradient
_OPAQUE = 0.999  # the greatest alpha, so that the light let through has a logarithm
_HAZE = 1e-3  # an optical depth on every pixel, so that bare ones do not divide by zero


class Patches(NamedTuple):
    """Warped templates, and the flat index of the image pixel that each value falls on."""

    values_BCMW: Tensor
    pixels_BMW: Tensor


class Canvas(nn.Module):
    """The geometry of drawing. It has no parameters."""

    basis: Tensor
    offsets_W: Tensor

    def __init__(self, size: int, template: int, window: int) -> None:
        super().__init__()
        self.size = size
        self.unit = template / 2
        self.window = min(window, size)
        steps = torch.arange(self.window)
        y_W, x_W = torch.cartesian_prod(steps, steps).view(-1, 2).T
        points_3W = torch.stack([x_W / self.unit, y_W / self.unit, torch.ones(len(x_W))])
        # A flattened 2×3 matrix times `basis` is its sampling grid, x and y interleaved.
        basis = torch.einsum("rs,cw->rcws", torch.eye(2), points_3W).reshape(6, -1)
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("offsets_W", y_W * size + x_W, persistent=False)

    def image_poses(self, poses: Tensor) -> Tensor:
        """The same poses as maps into image coordinates, whose edges are -1 and 1."""
        return poses * (2 * self.unit / self.size)

    def warp(self, templates_MCTT: Tensor, poses_BM23: Tensor) -> Patches:
        """Bilinear samples of each template under its pose; zero outside the template."""
        a, b, x, c, d, y = poses_BM23.flatten(2).permute(2, 1, 0).contiguous()
        last = self.size - self.window
        left = (x.detach() * self.unit + last / 2).nan_to_num().round().clamp(0, last)
        top = (y.detach() * self.unit + last / 2).nan_to_num().round().clamp(0, last)
        dx = (left - (self.size - 1) / 2) / self.unit - x
        dy = (top - (self.size - 1) / 2) / self.unit - y
        determinant = a * d - b * c
        reciprocal = 1 / determinant.abs().clamp(min=_FLATTEST).copysign(determinant.detach())
        inverse_MB6 = torch.stack([d, -b, d * dx - b * dy, -c, a, a * dy - c * dx], -1)
        corners_BM = (top.long() * self.size + left.long()).T.contiguous()
        values_BCMW = self._sampled(templates_MCTT, inverse_MB6 * reciprocal[..., None])
        return Patches(values_BCMW, corners_BM[..., None] + self.offsets_W)

    def _sampled(self, templates_MCTT: Tensor, inverse_MB6: Tensor) -> Tensor:
        if templates_MCTT.dtype == inverse_MB6.dtype and library_for(inverse_MB6, "warp.c"):
            gains, offsets = inverse_MB6.new_tensor(
                [[1, 1, self.unit] * 2, [0, 0, self.unit + 0.5] * 2]
            )
            return Warp.apply(templates_MCTT, inverse_MB6 * gains + offsets, self.window)
        grid = (inverse_MB6 @ self.basis).unflatten(2, (-1, 2))
        values_MCBW = F.grid_sample(templates_MCTT, grid, align_corners=False)
        return values_MCBW.permute(2, 1, 0, 3).contiguous()

    def add(self, values_BCMW: Tensor, pixels_BMW: Tensor) -> Tensor:
        """[B, C, S, S]: the sum of the values that fall on each pixel."""
        batch, channels = values_BCMW.shape[:2]
        index = pixels_BMW.view(batch, 1, -1).expand(-1, channels, -1)
        blank = values_BCMW.new_zeros(batch, channels, self.size**2)
        return blank.scatter_add(2, index, values_BCMW.flatten(2)).unflatten(2, (self.size, -1))

    def composite(
        self, alphas: Patches, presences_BM: Tensor, colours_MC: Tensor, background_C: Tensor
    ) -> Tensor:
        """[B, C, S, S] by alpha compositing in no order.

        The background shows through by the product of 1 - alpha, and overlapping parts mix their
        colours in proportion to -log(1 - alpha).
        """
        clear_B1MW = (1 - alphas.values_BCMW * (_OPAQUE * presences_BM[:, None, :, None])).log()
        clear_B1SS = self.add(clear_B1MW, alphas.pixels_BMW) - _HAZE
        tints_CM1 = (colours_MC - background_C).T[..., None]
        tint_BCSS = self.add(clear_B1MW * tints_CM1, alphas.pixels_BMW)
        return background_C[:, None, None] + tint_BCSS * ((1 - clear_B1SS.exp()) / clear_B1SS)


class Shade(Accelerated):
    """Colours or opacities, between 0 and 1, from their initial logits."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits, _TEMPLATE_PACE)

    def forward(self) -> Tensor:
        return super().forward().sigmoid()


def smudges(parts: int, side: int) -> Tensor:
    """[parts, 1, side, side] logits of faint ovals, each at its own angle, to start from."""
    steps = torch.linspace(-1, 1, side)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    angles = torch.arange(parts).view(-1, 1, 1, 1) * math.pi / parts
    along = y * angles.cos() + x * angles.sin()
    across = x * angles.cos() - y * angles.sin()
    return (-3 * along.square() - 10 * across.square()).clamp(min=-5)
