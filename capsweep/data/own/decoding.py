"""One image of any ordinary kind, as bytes of one size. Training and `predict` share this."""

import io
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from capsweep.data.images import Pixels
from capsweep.data.scale import Meter, Scale, as_bytes

MOST_PIXELS = 80_000_000
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
    *(".heic", ".heif"),  # listed so that they are refused by name, not passed over
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")

# `decode` refuses such images itself, with the file's name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode(
    content: bytes, side: int, keep: int | None = None, meter: Meter | None = None
) -> Pixels:
    """[3, side, side], unless it is `keep` pixels square. Raises `ValueError` with the cause."""
    too_large = f"it has more than {MOST_PIXELS // 10**6} megapixels, the limit"
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as picture:
            if picture.width * picture.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            side = keep if keep and picture.size == (keep, keep) else side
            picture.draft(None, (2 * side, 2 * side))
            ImageOps.exif_transpose(picture, in_place=True)
            return as_pixels(picture, side, meter or Meter(Scale()))
    except Image.DecompressionBombError:
        raise ValueError(too_large) from None
    except Image.UnidentifiedImageError:
        kinds = ", ".join(_FORMATS)
        raise ValueError(f"it is not one of {kinds}" if content else "it is empty") from None
    except Exception as error:  # each of Pillow's decoders has its own ways of failing
        raise ValueError(str(error) or "it is damaged") from None


def as_pixels(picture: Image.Image, side: int, meter: Meter) -> Pixels:
    """Stretched to a square. What is transparent becomes white."""
    if picture.mode.startswith("I") or picture.mode == "F":  # Pillow would clip these at 255
        picture = Image.fromarray(meter.to_bytes(np.asarray(picture), picture=True))
    else:
        if picture.has_transparency_data:
            paper = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(paper, picture.convert("RGBA"))
        picture = picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
        ends: Any = picture.getextrema()
        highest = ends[1] if picture.mode == "L" else max(high for _, high in ends)
        if (white := meter.white("uint8", highest)) != 255:
            picture = Image.fromarray(as_bytes(np.asarray(picture), white))
    resized = picture.resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(resized.convert("RGB") if resized.mode == "L" else resized).transpose(2, 0, 1)
