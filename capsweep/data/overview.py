"""`capsweep data`: what a set holds, as text and as a contact sheet."""

import io
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from capsweep.data.images import Images, ImageSet
from capsweep.data.multimnist import Pairs
from capsweep.data.reading import Reading
from capsweep.data.settings import DataSettings
from capsweep.data.splits import TooFewImages, load_image_set, load_splits
from capsweep.errors import InputError
from capsweep.formatting import TextTable, count, listed

_MOST_CLASSES, _COLUMNS, _TILE, _CAPTION = 40, 12, 64, 130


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
    classes, first = source.classes, next(iter(parts.values()))
    sizes = np.stack(
        [np.bincount(p.labels, minlength=len(classes)) for p in parts.values()], axis=1
    )
    rows = [[name, *(f"{n:,}" for n in row)] for name, row in zip(classes, sizes, strict=True)]
    rows.append(["all", *(f"{n:,}" for n in sizes.sum(0))])
    channels, height, width = first.pixels.shape[1:]
    lines = [
        TextTable(["class", *parts], rows).text(),
        f"Images are held as {height}×{width} with {count(channels, 'channel')}."
        + " These are the digits; each makes data.pairs pairs of 36×36." * paired,
    ]
    for name in first.shown_attributes().keys() - {"file"}:
        columns = [p.attributes[name] for p in parts.values() if name in p.attributes]
        values = np.unique(np.concatenate(columns)).tolist()
        lines.append(f"{name} has {count(len(values), 'value')}: {listed(values, 20)}")
    account = [f"{what}: {origin}." for what, origin in source.account.items()]
    text = "\n".join([*lines[:2], *account, *sorted(lines[2:])]) + "\n"
    return text, _contact_sheet(source, first, paired), warnings


def _contact_sheet(source: ImageSet, images: Images, paired: bool) -> bytes:
    """A row for each class."""
    labels, pitch = np.unique(images.labels)[:_MOST_CLASSES], _TILE + 2
    sheet = Image.new("RGB", (_CAPTION + _COLUMNS * pitch, len(labels) * pitch), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for row, label in enumerate(labels):
        pen.text((6, row * pitch + _TILE // 2), source.classes[label][:16], "black", font, "lm")
        rows = np.flatnonzero(images.labels == label)[:_COLUMNS]
        for column, pixels in enumerate((Pairs(images, 1, 0) if paired else images).batch(rows)[0]):
            tile = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0])
            tile = tile.resize((_TILE, _TILE), Image.Resampling.NEAREST)
            sheet.paste(tile, (_CAPTION + column * pitch, row * pitch))
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()
