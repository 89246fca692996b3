"""`capsweep data`: what a set holds, as text and as a contact sheet."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from capsweep.data.images import Images, ImageSet
from capsweep.data.multimnist import Pairs
from capsweep.data.reading import Reading
from capsweep.data.settings import DataSettings
from capsweep.data.sizes import scaled_to_fit
from capsweep.data.splits import TooFewImages, load_image_set, load_splits
from capsweep.errors import InputError
from capsweep.formatting import TextTable, count, listed

# The contact sheet.
_MOST_CLASSES = 40
_COLUMNS = 12
_TILE = 64  # pixels
_CAPTION = 130


def overview(settings: DataSettings | str, root: DataSettings) -> tuple[str, bytes, list[str]]:
    """The text, a PNG, and any warnings. A set that is only named is shown as it comes."""
    if isinstance(settings, str):
        source = load_image_set(settings, None, root.folder, root.stored_side)
        return _shown(source, {"test": source.test or source.train}, list(source.warnings), False)
    try:
        splits = load_splits(settings)
    except TooFewImages as error:
        origin = (settings.name, settings.path, settings.folder, settings.stored_side)
        source = load_image_set(*origin, Reading.of(settings))
        return _shown(source, {"images": source.train}, [*source.warnings, str(error)], False)
    try:
        splits.check_trainable(settings.train_size, workers=1)
    except InputError as error:
        splits = replace(splits, warnings=[*splits.warnings, str(error)])
    parts = {"train": splits.training(settings, 0, final=False), "val": splits.val, **splits.tests}
    source = ImageSet(splits.classes, splits.train, account=splits.account)
    return _shown(source, parts, list(splits.warnings), settings.paired)


def _shown(
    source: ImageSet, parts: Mapping[str, Images], warnings: list[str], paired: bool
) -> tuple[str, bytes, list[str]]:
    first = next(iter(parts.values()))
    channels, height, width = first.pixels.shape[1:]
    shape = f"Images are held as {height}×{width} with {count(channels, 'channel')}."
    if paired:
        shape += " These are the digits; each makes data.pairs pairs of 36×36."
    account = dict(source.account)
    if "Shape" in account:
        shape += f" {account.pop('Shape')}."
    lines = [_class_counts(source.classes, parts), shape]
    for what, origin in account.items():
        lines.append(f"{what}: {origin}.")
    for name in sorted(first.shown_attributes().keys() - {"file"}):
        columns = [part.attributes[name] for part in parts.values() if name in part.attributes]
        values = np.unique(np.concatenate(columns)).tolist()
        lines.append(f"{name} has {count(len(values), 'value')}: {listed(values, 20)}")
    return "\n".join(lines) + "\n", _contact_sheet(source, first, paired), warnings


def _class_counts(classes: Sequence[str], parts: Mapping[str, Images]) -> str:
    """A table with a row for each class, and a column for each split."""
    rows = [[name] for name in (*classes, "all")]
    for images in parts.values():
        sizes = np.bincount(images.labels, minlength=len(classes))
        for row, size in zip(rows, (*sizes, len(images)), strict=True):
            row.append(f"{size:,}")
    return TextTable(["class", *parts], rows).text()


def _contact_sheet(source: ImageSet, images: Images, paired: bool) -> bytes:
    """A PNG with a row of images for each class."""
    labels = np.unique(images.labels)[:_MOST_CLASSES]
    shown = Pairs(images, per_digit=1, seed=0) if paired else images
    pitch = _TILE + 2
    sheet = Image.new("RGB", (_CAPTION + _COLUMNS * pitch, len(labels) * pitch), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(14)
    for row, label in enumerate(labels):
        pen.text((6, row * pitch + _TILE // 2), source.classes[label][:16], "black", font, "lm")
        batch, _ = shown.batch(np.flatnonzero(images.labels == label)[:_COLUMNS])
        for column, pixels in enumerate(batch):
            tile = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
            height, width = scaled_to_fit(pixels.shape[1:], (_TILE, _TILE))
            tile = tile.resize((width, height), _resampling(tile.width, width))
            left = _CAPTION + column * pitch + (_TILE - width) // 2
            sheet.paste(tile, (left, row * pitch + (_TILE - height) // 2))
    file = io.BytesIO()
    sheet.save(file, "PNG", compress_level=1)  # a fifth larger, in less than half the time
    return file.getvalue()


def _resampling(before: int, after: int) -> Image.Resampling:
    """Small images show their pixels, and large ones lose no thin lines."""
    return Image.Resampling.NEAREST if after >= before else Image.Resampling.BILINEAR
