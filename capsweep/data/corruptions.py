"""Test images under noise, scale, shear or occlusion.

An image's random draws depend on its place in the set alone, so every model and every strength
gets the same ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Images, LazyPixels, Pixels, Rows, digest
from capsweep.data.sampling import uniform
from capsweep.data.test_set_settings import TestSet

Floats = NDArray[np.float64]


def _scale(image: Floats, factor: float, number: Rows) -> Floats:
    return _mapped(image, np.eye(2) / factor)


def _shear(image: Floats, slope: float, number: Rows) -> Floats:
    """Each row moves sideways. Half of the images lean each way."""
    sign = 1 if uniform(number, 11, 1).item() < 0.5 else -1
    return _mapped(image, np.array([[1, 0], [sign * slope, 1]]))


def _occlusion(image: Floats, share: float, number: Rows) -> Floats:
    """A black box of the image's shape, wholly inside it."""
    sides = np.array(image.shape[1:])
    box = np.rint(sides * share**0.5).astype(int)
    top, left = (uniform(number, 12, 2)[:, 0] * (sides - box + 1)).astype(int)
    image[:, top : top + box[0], left : left + box[1]] = 0
    return image


def _noise(image: Floats, deviation: float, number: Rows) -> Floats:
    normal = np.random.RandomState(number.item()).standard_normal(image.shape)
    return image + 255 * deviation * normal


def _mapped(image: Floats, back: Floats) -> Floats:
    """A linear map about the centre. `back` leads from the result's pixels to the image's.

    Each channel is filled with the median of its edge, which stands for the background.
    """
    from scipy import ndimage  # it takes 0.2 s, which every worker would pay

    centre = (np.array(image.shape[1:]) - 1) / 2
    offset = centre - back @ centre
    edges = np.concatenate([image[:, 0], image[:, -1], image[:, 1:-1, 0], image[:, 1:-1, -1]], 1)
    planes = []
    for plane, fill in zip(image, np.median(edges, 1), strict=True):
        planes.append(
            ndimage.affine_transform(plane, back, offset, order=1, mode="grid-constant", cval=fill)
        )
    return np.stack(planes)


# By setting, in the order in which they act.
_CORRUPTIONS: dict[str, Callable[[Floats, float, Rows], Floats]] = {
    "scale": _scale,
    "shear": _shear,
    "occlusion": _occlusion,
    "noise": _noise,
}


@dataclass(frozen=True)
class _Corrupted:
    originals: Images
    strengths: dict[str, float]

    @cached_property
    def key(self) -> str:
        fill = "/on its background" if self.strengths.keys() & {"scale", "shear"} else ""
        return f"corrupted/{self.strengths}{fill}/{digest(self.originals)}"

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.originals.pixels.shape[1:]

    def __call__(self, numbers: Rows) -> Pixels:
        pixels = np.array(np.asarray(self.originals.pixels[numbers]))
        for row, number in enumerate(numbers[:, None]):
            image = pixels[row].astype(np.float64)
            for name, strength in self.strengths.items():
                image = _CORRUPTIONS[name](image, strength, number)
            pixels[row] = np.rint(image).clip(0, 255)
        return pixels


def corrupted(images: Images, wanted: TestSet) -> Images:
    """The images under the test set's corruptions, which are applied when pixels are read."""
    strengths = {}
    for name in _CORRUPTIONS:
        strength = getattr(wanted, name)
        if strength is not None:
            strengths[name] = strength
    if not strengths:
        return images
    pixels = LazyPixels(_Corrupted(images, strengths), np.arange(len(images)))
    return replace(images, pixels=pixels)
