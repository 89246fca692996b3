"""From an image file to bytes of one size. Training, `predict` and Datasets all come this way."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from capsweep.data.fitting import fitted
from capsweep.data.images import Pixels
from capsweep.data.own import scientific
from capsweep.data.scale import Meter, Scale, as_bytes
from capsweep.data.sizes import Fit, Shape, as_shape

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif"),  # listed so that they are refused by name, not passed over
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_NEARLY_WHITE = 216
_ON_ITS_SIDE = (5, 6, 7, 8)  # of the EXIF orientations

# Such images are refused here, with the file's name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

# An image, upright and opaque: one picture in grey or colour, or a grey one for each channel.
Planes = list[Image.Image]


class Decoded(NamedTuple):
    pixels: Pixels
    shape: Shape  # of the upright image, before it was fitted


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode(
    content: bytes,
    size: int | Sequence[int],
    keep: int | Sequence[int] | None = None,
    meter: Meter | None = None,
    fit: Fit = "pad",
) -> Pixels:
    """An image file as [channels, height, width]. Grey has three equal channels.

    An image of the size `keep` keeps it. Raises `ValueError` with the cause.
    """
    kept = as_shape(keep) if keep else None
    return decode_file(content, as_shape(size), meter or Meter(Scale()), fit, kept).pixels


def decode_file(
    content: bytes, shape: Shape, meter: Meter, fit: Fit, keep: Shape | None = None
) -> Decoded:
    """As `decode`, with the shape that the image had."""
    with _explained(content):
        samples = scientific.read(content)
        if samples is not None:
            planes = _from_samples(samples, meter)
            own = (planes[0].height, planes[0].width)
            return Decoded(_fitted(planes, own if own == keep else shape, fit), own)
        with _open(content) as picture:
            own = _upright_shape(picture)
            shape = own if own == keep else shape
            picture.draft(None, (2 * max(shape),) * 2)  # a large JPEG then decodes much faster
            return Decoded(decode_picture(picture, shape, meter, fit).pixels, own)


def decode_picture(picture: Image.Image, shape: Shape, meter: Meter, fit: Fit) -> Decoded:
    """As `decode_file`, for a PIL image that is open already."""
    plane = _on_scale(_opaque(_upright(picture)), meter)
    return Decoded(_fitted([plane], shape, fit), (plane.height, plane.width))


def as_colour_picture(content: bytes, meter: Meter) -> Image.Image:
    """At its own size, for a Dataset's transforms. Raises `ValueError` with the cause."""
    with _explained(content):
        samples = scientific.read(content)
        if samples is not None:
            planes = _from_samples(samples, meter)
        else:
            picture = _opaque(_upright(_open(content)))
            planes = [_on_scale(picture, meter) if _is_deep(picture) else picture]
    if len(planes) > 1:
        raise ValueError(f"it has {len(planes)} channels; give its folder as data.path")
    return planes[0].convert("RGB")


@contextmanager
def _explained(content: bytes) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise ValueError(scientific.TOO_LARGE) from None
    except Image.UnidentifiedImageError:
        kinds = ", ".join(_FORMATS)
        raise ValueError(f"it is not one of {kinds}" if content else "it is empty") from None
    except Exception as error:  # each decoder has its own ways of failing
        raise ValueError(str(error) or "it is damaged") from None


def _open(content: bytes) -> Image.Image:
    picture = scientific.open_picture(io.BytesIO(content), formats=_FORMATS)
    scientific.check_size(picture.width * picture.height)
    # The further images of a camera's JPEG, or of a TIFF that comes here, are previews.
    if picture.format not in ("MPO", "TIFF") and getattr(picture, "is_animated", False):
        raise ValueError("it is an animation; save the frame that you want as an image")
    return picture


def _upright_shape(picture: Image.Image) -> Shape:
    turned = picture.getexif().get(scientific.ORIENTATION) in _ON_ITS_SIDE
    if turned and picture.format != "TIFF":  # Pillow gives a TIFF's size as it will be when upright
        return picture.width, picture.height
    return picture.height, picture.width


def _upright(picture: Image.Image) -> Image.Image:
    if picture.getexif().get(scientific.ORIENTATION, 1) == 1:
        return picture
    return ImageOps.exif_transpose(picture)


def _opaque(picture: Image.Image) -> Image.Image:
    """On white, or on black if most of what is drawn would be lost on white."""
    if not picture.has_transparency_data or _is_deep(picture):
        return picture
    picture = picture.convert("RGBA")
    if picture.getchannel("A").getextrema() == (255, 255):
        return picture.convert("RGB")
    values = np.asarray(picture)
    opacity = values[..., 3] / 255
    is_light = values[..., :3].min(2) >= _NEARLY_WHITE
    is_lost_on_white = opacity.mean() < 0.9 and opacity[is_light].sum() > opacity.sum() / 2
    ground = Image.new("RGBA", picture.size, "black" if is_lost_on_white else "white")
    return Image.alpha_composite(ground, picture).convert("RGB")


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith("I") or picture.mode == "F"


def _on_scale(picture: Image.Image, meter: Meter) -> Image.Image:
    if _is_deep(picture):  # Pillow would clip these at 255
        return Image.fromarray(meter.to_bytes(np.asarray(picture), picture=True))
    if picture.mode not in ("L", "RGB"):
        picture = picture.convert("RGB")
    white = meter.white("uint8", _highest(picture))
    if white == 255:
        return picture
    return Image.fromarray(as_bytes(np.asarray(picture), white))


def _highest(picture: Image.Image) -> int:
    if picture.mode == "L":
        ends: Any = picture.getextrema()
        return ends[1]
    return int(np.asarray(picture).max())  # Pillow would first split the channels, which is slow


def _from_samples(samples: scientific.Samples, meter: Meter) -> Planes:
    values: NDArray[Any] = meter.to_bytes(samples.values, picture=True)
    if samples.white_is_zero:
        values = 255 - values
    planes = [Image.fromarray(values[..., channel]) for channel in range(values.shape[2])]
    if len(planes) == 3:
        planes = [Image.merge("RGB", planes)]
    for plane in planes:
        if samples.opacity is not None:
            plane.putalpha(Image.fromarray(as_bytes(samples.opacity, 1)))
        plane.getexif()[scientific.ORIENTATION] = samples.orientation
    return [_opaque(_upright(plane)) for plane in planes]


def _fitted(planes: Planes, shape: Shape, fit: Fit) -> Pixels:
    if len(planes) > 1:
        return fitted([plane.convert("L") for plane in planes], shape, fit)
    pixels = fitted(planes, shape, fit)
    return pixels if len(pixels) == 3 else pixels.repeat(3, axis=0)
