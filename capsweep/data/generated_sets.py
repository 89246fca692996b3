"""Images under a random affine map or rotation, which is fixed for each image."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Images, LazyPixels, Pixels, Rows, digest
from capsweep.data.kept_pixels import KeptPixels
from capsweep.data.sampling import uniform

AFFINE_SIDE = 40
_SEED = 7
_DEGREES = 20
_SHEAR = 0.2
_SCALE = 0.2


@dataclass(frozen=True)
class _Warp:
    """With `degrees`, a rotation about the centre. Without, an affine map on to 40×40."""

    originals: Images
    degrees: float | None

    @cached_property
    def key(self) -> str:
        return f"warp/{self.degrees}/{digest(self.originals)}"

    @property
    def image_shape(self) -> tuple[int, ...]:
        shape = self.originals.pixels.shape[1:]
        if self.degrees is None:
            return (shape[0], AFFINE_SIDE, AFFINE_SIDE)
        return shape

    @cached_property
    def _kept(self) -> KeptPixels:
        return KeptPixels(len(self.originals), self.image_shape)

    def __call__(self, numbers: Rows) -> Pixels:
        return self._kept.read(numbers, self._make)

    def _make(self, numbers: Rows) -> Pixels:
        from scipy import ndimage  # it takes 0.2 s, which every worker would pay

        warped = np.zeros((len(numbers), *self.image_shape), np.uint8)
        centre = (np.array(self.originals.pixels.shape[2:]) - 1) / 2
        pixels = np.asarray(self.originals.pixels[numbers])
        draws = uniform(numbers, _SEED, 6).T
        for image, target, draw in zip(pixels, warped, draws, strict=True):
            matrix, place = self._map(image, centre, draw)
            inverse = np.linalg.inv(matrix)
            offset = centre - inverse @ place
            for plane, output in zip(image, target, strict=True):
                ndimage.affine_transform(
                    plane, inverse, offset, output.shape, output, order=1, mode="grid-constant"
                )
        return warped

    def _map(
        self, image: Pixels, centre: NDArray[np.float64], draw: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The linear part, and where the centre lands."""
        turn, shear, *scales = 2 * draw[:4] - 1
        angle = np.radians(turn * (_DEGREES if self.degrees is None else self.degrees))
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        if self.degrees is not None:
            return matrix, centre
        matrix = matrix @ [[1, 0], [_SHEAR * shear, 1]] @ np.diag(1 + _SCALE * np.array(scales))
        ink = np.zeros((1, 2))
        if image.any():
            ink = (np.argwhere(image.any(0)) - centre) @ matrix.T
        lowest = -ink.min(0)
        highest = AFFINE_SIDE - 1 - ink.max(0)
        return matrix, lowest + draw[4:] * (highest - lowest)


def rotated(images: Images, degrees: float) -> Images:
    """Rotate each image by its own angle, which is uniform within ± `degrees`."""
    return _warped(images, degrees) if degrees else images


def angles(count: int, degrees: float) -> NDArray[np.float64]:
    """The angles that `rotated` gives a set of `count` images."""
    return degrees * (2 * uniform(np.arange(count), _SEED, 1)[0] - 1)


def affine(images: Images) -> Images:
    """Rotation ±20°, shear ±0.2, scale 0.8 to 1.2, and any shift that keeps the ink in view."""
    return replace(_warped(images, None), framed=True)


MADE_FROM_MNIST: dict[str | None, Callable[[Images], Images]] = {
    "generated-affine": affine,
    "generated-rotated": lambda images: rotated(images, 180),
}


def _warped(images: Images, degrees: float | None) -> Images:
    return replace(images, pixels=LazyPixels(_Warp(images, degrees), np.arange(len(images))))
