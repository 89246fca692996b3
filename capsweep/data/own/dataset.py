"""A user's torch `Dataset`, named by import path."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2.functional import resize

from capsweep.data.images import Pixels, Source
from capsweep.data.own.arrays import as_bytes, channels_first, full_scale
from capsweep.data.own.cache import Contents, cached
from capsweep.data.own.columns import number_classes
from capsweep.data.own.decoding import as_pixels
from capsweep.data.own.listing import SPLIT_NAMES
from capsweep.errors import InputError
from capsweep.models.imported import import_own


def load_dataset(path: str, side: int) -> Source:
    """What it reads cannot be watched for changes, so it is read afresh for each study."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # so that a random transform repeats itself
        return cached(f"{path}/{side}", None, lambda: _contents(_splits(path), path, side))


def _splits(path: str) -> dict[str, Any]:
    found: Any = import_own(path, "data set")[0]
    try:
        if callable(found):
            if "train" in inspect.signature(found).parameters:
                found = {"train": found(train=True), "test": found(train=False)}
            else:
                found = found()
    except Exception as error:  # the user's code
        raise InputError(f"the data set {path} raised {type(error).__name__}: {error}") from None
    splits = found if isinstance(found, Mapping) else {"train": found}
    for name, dataset in splits.items():
        if name not in SPLIT_NAMES or not hasattr(dataset, "__len__") or not len(dataset):
            raise InputError(
                f"{path} should give a Dataset with a length, or a dict of them under train, val "
                "and test"
            )
    return {SPLIT_NAMES[name]: dataset for name, dataset in splits.items()}


def _contents(splits: dict[str, Any], path: str, side: int) -> Contents:
    """The labels and classes are filled in as the pixels are read."""
    places = [(split, index) for split, dataset in splits.items() for index in range(len(dataset))]
    labels, classes = np.zeros(len(places), np.int64), list[str]()

    def item(split: str, index: int) -> tuple[Pixels, Any]:
        try:
            image, label = splits[split][index][:2]
            return _pixels(image, side), label.item() if hasattr(label, "item") else label
        except Exception as error:  # the user's code
            raise InputError(f"cannot use item {index} of {path} ({split}): {error}") from None

    def blocks() -> Iterator[Pixels]:
        given = []
        for split, index in places:
            pixels, label = item(split, index)
            if pixels.shape != shape:
                raise InputError(f"item {index} of {path} ({split}) has other channels than item 0")
            given.append(label)
            yield pixels[None]
        names = [str(name) for name in getattr(splits[places[0][0]], "classes", ())]
        if names and all(type(label) is int and 0 <= label < len(names) for label in given):
            classes[:], labels[:] = names, given
        else:
            classes[:], labels[:] = number_classes([str(label) for label in given], path)

    shape = item(*places[0])[0].shape
    files = {"file": np.array([f"{split}[{index}]" for split, index in places])}
    return Contents(
        classes, labels, [split for split, _ in places], shape, blocks(), files, (), True
    )


def _pixels(image: Any, side: int) -> Pixels:
    if isinstance(image, Image.Image):
        return as_pixels(image, side)
    values = np.asarray(image)
    values = values[None, None] if values.ndim == 2 else values[None]
    values = values.transpose(channels_first(values.shape))[0]
    pixels = as_bytes(values, full_scale(values.dtype, values.min(), values.max()))
    return resize(torch.tensor(pixels), [side, side], antialias=True).numpy()
