"""Making a Dataset read its files as `predict` will.

Its transforms may turn a picture into a tensor before capsweep sees it, so this acts where the
Dataset opens a file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from PIL import Image, ImageFile, ImageOps
from torchvision.datasets import folder

from capsweep.data.own import scientific
from capsweep.data.own.decoding import Decoded, as_colour_picture, decode_file, decode_picture
from capsweep.data.scale import Meter
from capsweep.data.sizes import Fit, Shape


@contextmanager
def reading_files_whole(meter: Meter) -> Iterator[None]:
    """Inside it, `ImageFolder` uses capsweep's decoder, and `Image.open` gives upright pictures
    that have lost no bits of their colour.
    """

    def load(path: str | Path) -> Image.Image:
        try:
            return as_colour_picture(Path(path).read_bytes(), meter)
        except ValueError as error:
            raise OSError(f"{path}: {error}") from None

    def open_whole(*arguments: Any, **options: Any) -> Image.Image:
        picture = scientific.open_picture(*arguments, **options)
        content = _deep_colour(picture)
        if content is not None:
            return as_colour_picture(content, meter)
        if picture.getexif().get(scientific.ORIENTATION, 1) != 1:
            ImageOps.exif_transpose(picture, in_place=True)
        return picture

    with patch.object(folder, "pil_loader", load), patch.object(Image, "open", open_whole):
        yield


def pixels_of(picture: Image.Image, shape: Shape, meter: Meter, fit: Fit) -> Decoded:
    """A TIFF that the Dataset only opened is read from its file, which may have more pages."""
    is_unread = isinstance(picture, ImageFile.ImageFile) and picture.tile and picture.tell() == 0
    name = getattr(picture, "filename", "")
    if is_unread and name and picture.format == "TIFF":
        picture.close()
        return decode_file(Path(name).read_bytes(), shape, meter, fit)
    return decode_picture(picture, shape, meter, fit)


def _deep_colour(picture: ImageFile.ImageFile) -> bytes | None:
    """The file, if Pillow would keep only the upper 8 bits of it."""
    may_be = picture.mode in ("RGB", "RGBA") and picture.format in ("PNG", "PPM", "TIFF")
    if not may_be or getattr(picture, "is_animated", False) or picture.fp is None:
        return None
    picture.fp.seek(0)
    content = picture.fp.read()
    samples = scientific.read(content)
    is_deep = samples is not None and samples.values.itemsize > 1 and samples.values.shape[2] <= 3
    return content if is_deep else None
