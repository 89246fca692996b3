"""The files of which Pillow would keep only a part: deep colour, and TIFFs of many channels."""

import io
import math
import re
from dataclasses import dataclass
from typing import Any

import imagecodecs
import netpbmfile
import numpy as np
from numpy.typing import NDArray
from PIL import Image

MOST_CHANNELS = 16
MOST_PIXELS = 80_000_000
TOO_LARGE = f"it has more than {MOST_PIXELS // 10**6} megapixels, the limit"
ORIENTATION = 274  # the tag's number, in EXIF and in TIFF

open_picture = Image.open  # Pillow's own, also while a Dataset is being read

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_PNG = re.compile(rb"\x89PNG.{20}\x10[\2\4\6]", re.DOTALL)  # 16 bits, with colour or opacity
_COLOUR_PPM = (b"P3", b"P6")


@dataclass(frozen=True)
class Samples:
    """`values` is [height, width, channels], as stored. `opacity` runs from 0 to 1."""

    values: NDArray[Any]
    opacity: NDArray[Any] | None = None
    orientation: int = 1
    white_is_zero: bool = False


def read(content: bytes) -> Samples | None:
    """`None` for a file that Pillow reads whole."""
    if content.startswith(_TIFF):
        return _tiff(content)
    if _DEEP_PNG.match(content):
        return _png(content)
    if content.startswith(_COLOUR_PPM):
        return _ppm(content)
    return None


def check_size(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise ValueError(TOO_LARGE)


def _png(content: bytes) -> Samples:
    with open_picture(io.BytesIO(content), formats=["PNG"]) as picture:
        check_size(picture.width * picture.height)
        orientation = picture.getexif().get(ORIENTATION, 1)
    values = imagecodecs.png_decode(content)
    if values.shape[2] == 3:
        return Samples(values, None, orientation)
    return Samples(values[..., :-1], _opacity(values[..., -1]), orientation)


def _ppm(content: bytes) -> Samples | None:
    with netpbmfile.NetpbmFile(io.BytesIO(content)) as file:
        check_size(file.width * file.height)
        return Samples(file.asarray()) if file.maxval > 255 else None


def _tiff(content: bytes) -> Samples | None:
    """Pages and extra samples are channels. Previews and the levels of a pyramid are not."""
    import tifffile  # few sets need it

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        stacks = [stack for stack in file.series if not stack.keyframe.is_reduced] or file.series
        if not stacks:
            raise ValueError("it is damaged")
        page = stacks[0].keyframe
        area = page.imagelength * page.imagewidth
        check_size(area)
        if any(stack.keyframe.shape != page.shape or stack.dtype != page.dtype for stack in stacks):
            raise ValueError("its pages differ in size or depth; save each as a file of its own")
        channels = sum(math.prod(stack.shape) for stack in stacks) // area
        is_one_page = channels == page.samplesperpixel
        has_more_bands = tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
        has_bytes = page.dtype in (np.uint8, np.bool_)
        if is_one_page and has_bytes and not has_more_bands and page.index == 0:
            return None
        if channels > MOST_CHANNELS:
            raise ValueError(f"it has {channels} pages or channels; the limit is {MOST_CHANNELS}")
        kinds = tifffile.PHOTOMETRIC
        if page.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB):
            raise ValueError("its pages or deep samples are neither grey nor RGB; save them so")
        parts = [_channels_last(stack.asarray(), stack.axes) for stack in stacks]
        values = np.concatenate(parts, axis=2)
        opacity = None
        if is_one_page and len(page.extrasamples) == 1 and not has_more_bands:
            opacity = _opacity(values[..., -1])
            values = values[..., :-1]
        orientation = int(page.tags.valueof(ORIENTATION, 1))
        return Samples(values, opacity, orientation, page.photometric == kinds.MINISWHITE)


def _channels_last(values: NDArray[Any], axes: str) -> NDArray[Any]:
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)


def _opacity(alpha: NDArray[Any]) -> NDArray[Any]:
    """Its highest value stands for opaque, since 12 bits may be stored in 16."""
    return alpha / max(alpha.max(), 1)
