"""Giving an image another shape: padded, cropped or stretched."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from capsweep.data.images import Pixels
from capsweep.data.sizes import Fit, Shape, centred, in_words, scaled_to_fit
from capsweep.formatting import count

_MUCH_PADDING = 0.45  # of the input; an image of 16:9 leaves 44% of a square
_DONE = {"pad": "padded", "crop": "cropped", "stretch": "stretched"}


def fitted(planes: Sequence[Image.Image], shape: Shape, fit: Fit) -> Pixels:
    """[channels, height, width], from one picture in colour or a grey one for each channel."""
    resized = [np.atleast_3d(_resized(plane, shape, fit)) for plane in planes]
    return placed(np.concatenate(resized, axis=2).transpose(2, 0, 1), shape)


def fitted_array(pixels_CHW: Pixels, shape: Shape, fit: Fit) -> Pixels:
    return fitted([Image.fromarray(plane) for plane in pixels_CHW], shape, fit)


def placed(pixels_CHW: Pixels, shape: Shape) -> Pixels:
    """Centred on `shape`: what juts out is cut off, and what is missing is background.

    The background is the median of the image's edge. Unlike black, it follows the image's
    brightness and contrast, so standardising still removes those.
    """
    pixels_CHW = pixels_CHW[:, *centred(shape, pixels_CHW.shape[1:])]
    if pixels_CHW.shape[1:] == shape:
        return pixels_CHW
    edges = [pixels_CHW[:, 0], pixels_CHW[:, -1], pixels_CHW[:, :, 0], pixels_CHW[:, :, -1]]
    ordered = np.sort(np.concatenate(edges, axis=1))
    canvas = np.empty((len(pixels_CHW), *shape), np.uint8)
    canvas[:] = ordered[:, (ordered.shape[1] - 1) // 2, None, None]
    canvas[:, *centred(pixels_CHW.shape[1:], shape)] = pixels_CHW
    return canvas


def keeps_its_size(array: Sequence[int], shape: Shape, fit: Fit) -> bool:
    """Whether images of this height and width can wait for `Preprocessing` to resize them."""
    is_alike = array[0] * shape[1] == array[1] * shape[0]
    return is_alike or (fit == "stretch" and shape[0] == shape[1])


def filled_shapes(originals: NDArray[np.int64], shape: Shape, fit: Fit) -> NDArray[np.int64]:
    """[N, 2]: the part of `shape` that is no padding, for images of these heights and widths."""
    distinct, numbers = np.unique(originals, axis=0, return_inverse=True)
    scaled = [scaled_to_fit(original, shape, fit) for original in distinct.tolist()]
    return np.minimum(scaled, shape)[numbers.ravel()]


def account_of_fitting(
    originals: NDArray[np.int64], shape: Shape, fit: Fit
) -> tuple[dict[str, str], list[str]]:
    """What became of images with other proportions: a part of `ImageSet.account`, and warnings."""
    shares = filled_shapes(originals, shape, "pad").prod(1) / np.prod(shape)
    others = int((shares < 1).sum())
    if not others:
        return {}, []
    typical = in_words(typical_shape(originals))
    done = f"{count(others, 'image')} {_DONE[fit]} to {in_words(shape)}"
    account = {"Shape": f"{done}; the typical height and width are {typical}"}
    if fit == "stretch":
        return account, [f"{done}; data.fit=pad keeps their proportions"]
    lost = 1 - float(np.median(shares))
    if lost < _MUCH_PADDING:
        return account, []
    what = "padding fills" if fit == "pad" else "cropping cuts off"
    warning = (
        f"{what} {lost:.0%} of the typical image, whose height and width are {typical}, at "
        f"{in_words(shape)}. Give data.size as [height, width] in those proportions"
    )
    return account, [warning]


def typical_shape(shapes: NDArray[np.int64]) -> Shape:
    """The median height and the median width."""
    height, width = np.median(shapes, axis=0).round().astype(int).tolist()
    return height, width


def _resized(plane: Image.Image, shape: Shape, fit: Fit) -> Pixels:
    if (plane.height, plane.width) == shape:
        return np.asarray(plane)
    height, width = scaled_to_fit((plane.height, plane.width), shape, fit)
    box = None
    if fit == "crop":  # cut first, as the whole of a long strip could be huge
        left = plane.width * (1 - shape[1] / width) / 2
        top = plane.height * (1 - shape[0] / height) / 2
        box = (left, top, plane.width - left, plane.height - top)
        height, width = shape
    return np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR, box))
