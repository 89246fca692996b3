"""A user's torch `Dataset`, named by import path."""

import bisect
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.transforms.v2.functional import resize

from capsweep.data.fitting import account_of_fitting, filled_shapes, placed
from capsweep.data.images import ImageSet, Pixels, Rows
from capsweep.data.own.arrays import channels_first
from capsweep.data.own.cache import cached
from capsweep.data.own.columns import attribute_columns, number_classes
from capsweep.data.own.contents import NO_LABEL, Contents, without_unlabelled
from capsweep.data.own.dataset_files import pixels_of, reading_files_whole
from capsweep.data.own.decoding import Decoded
from capsweep.data.own.pixel_file import PixelWriter
from capsweep.data.own.split_names import split_of
from capsweep.data.reading import USUAL, Reading
from capsweep.data.sampling import attribute_name
from capsweep.data.scale import Meter, read_on_one_scale
from capsweep.data.sizes import Fit, Shape, as_shape, scaled_to_fit
from capsweep.errors import InputError
from capsweep.formatting import count, listed
from capsweep.user_code import import_own

_MOST_WRAPPERS = 20
_LABEL_KEYS = ("label", "labels", "target")


@dataclass(frozen=True)
class _Item:
    key: str
    index: int
    label: Any
    names: Sequence[Any]  # of the classes, as the Dataset that it came from numbers them
    attributes: Mapping[str, str]
    shape: Shape


def load_dataset(path: str, size: int | Sequence[int], reading: Reading = USUAL) -> ImageSet:
    """Read a Dataset into the cache. It is read afresh each time, as its files are unknown."""
    if reading.name_pattern and reading.use == "train":
        raise InputError(f"data.name_pattern is for pictures, but {path} is a Dataset")
    shape = as_shape(size)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # so that a random transform repeats itself
        origin = f"{path}/{shape}/{reading}"
        return cached(origin, None, lambda writer, _: _contents(path, shape, reading, writer))


def _splits(path: str) -> Mapping[str, Any]:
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
        if not (split_of(str(name)) and hasattr(dataset, "__len__") and len(dataset)):
            raise InputError(
                f"{path} should give a Dataset with a length, or a dict of them under train, val "
                "and test"
            )
    return splits


def _contents(path: str, shape: Shape, reading: Reading, writer: PixelWriter) -> Contents:
    datasets: dict[str, Any] = {}
    items: list[_Item] = []
    skipped: list[str] = []
    rng_state = torch.get_rng_state()

    def images(meter: Meter) -> Iterator[Pixels]:
        channels = 0
        for key, dataset in datasets.items():
            for index in range(len(dataset)):
                try:
                    item = dataset[index]
                    image, label = _pair(item, reading)
                    pixels, own_shape = _decoded(image, shape, meter, reading.fit)
                except Exception as error:  # the user's code
                    if reading.skip_unreadable and isinstance(error, OSError):
                        skipped.append(f"{key}[{index}]")
                        continue
                    message = f"cannot use item {index} of {path} ({key}): {error}"
                    if isinstance(error, OSError):
                        message += ". data.skip_unreadable leaves such out"
                    raise InputError(message) from None
                names = _class_names(dataset, index, label)
                attributes = _attributes(item, reading)
                items.append(_Item(key, index, label, names, attributes, own_shape))
                channels = channels or len(pixels)
                if len(pixels) != channels:
                    where = f"item {index} of {path} ({key})"
                    raise InputError(f"{where} has other channels than item 0")
                yield pixels[None]

    def read(meter: Meter) -> None:
        items.clear()
        skipped.clear()
        torch.set_rng_state(rng_state)
        with reading_files_whole(meter):
            datasets.update(_splits(path))  # it may read its files when it is made
            rest = images(meter)
            first = next(rest, None)
            if first is None:
                raise InputError(f"no item of {path} can be read")
            total = sum(map(len, datasets.values()))
            writer.write(total, first.shape[1:], itertools.chain([first], rest), may_be_grey=True)

    meter = read_on_one_scale(read, reading.scale)
    splits = [split_of(item.key) or "" for item in items]
    warnings = list(meter.warnings())
    if skipped:
        warnings.append(f"{count(len(skipped), 'unreadable item')} skipped: {listed(skipped, 3)}")
    classes, labels, origin = _labels(items, datasets, path)
    files = [f"{split}[{item.index}]" for split, item in zip(splits, items, strict=True)]
    shapes = np.array([item.shape for item in items])
    on_fitting, of_fitting = account_of_fitting(shapes, shape, reading.fit)
    warnings += of_fitting
    account = {"Labels": origin, "Scale": meter.account(), **on_fitting}
    if len(datasets) > 1:
        account["Splits"] = f"the Datasets {listed(list(datasets))}"
    attributes = {"file": np.array(files)}
    attributes |= attribute_columns([item.attributes for item in items], warn=lambda _: None)
    filled = filled_shapes(shapes, shape, reading.fit)
    contents = Contents(classes, labels, splits, attributes, warnings, meter.scale, account, filled)
    return without_unlabelled(contents, reading)


def _attributes(item: Any, reading: Reading) -> dict[str, str]:
    """A dict's further numbers and texts, such as its patient."""
    if not isinstance(item, Mapping):
        return {}
    found = {}
    for key, value in item.items():
        name = attribute_name(str(key))
        if key == reading.label_column or name in ("file", *_LABEL_KEYS) or name.startswith("_"):
            continue
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, str | int | float):
            found[name] = str(value)
    return found


def _pair(item: Any, reading: Reading) -> tuple[Any, Any]:
    """An item's image and label."""
    asked = reading.label_column if reading.use == "train" else None
    if isinstance(item, Mapping):
        keys = [asked] if asked else [reading.label_column, *_LABEL_KEYS]
        images = [item[key] for key in ("image", "img", "pixel_values") if key in item]
        labels = [item[key] for key in keys if key in item]
        if not images or not labels:
            raise ValueError(
                f"it has the keys {listed(list(item))}, not image and {asked or 'label'}; "
                "data.label_column names the label's key"
            )
        item = images[0], labels[0]
    elif asked:
        raise ValueError("it is no dict, so data.label_column names nothing in it")
    image, label = item[:2]
    if label is None:
        return image, NO_LABEL
    return image, label.item() if hasattr(label, "item") else label


def _decoded(image: Any, shape: Shape, meter: Meter, fit: Fit) -> Decoded:
    if isinstance(image, Image.Image):
        return pixels_of(image, shape, meter, fit)
    values = np.asarray(image)
    values = values[None, None] if values.ndim == 2 else values[None]
    values_CHW = values.transpose(channels_first(values.shape))[0]
    pixels = meter.to_bytes(values_CHW.transpose(1, 2, 0)).transpose(2, 0, 1)
    own = (pixels.shape[1], pixels.shape[2])
    scaled = list(scaled_to_fit(own, shape, fit))
    resized = resize(torch.tensor(np.ascontiguousarray(pixels)), scaled, antialias=True)
    return Decoded(placed(resized.numpy(), shape), own)


def _class_names(dataset: Any, index: int, label: Any) -> Sequence[Any]:
    """The class names of the Dataset that an item comes from, through any wrappers.

    There are none if the item's label was changed on the way.
    """
    wrapped = False
    for _ in range(_MOST_WRAPPERS):
        names = _own_names(dataset)
        if len(names):
            targets = getattr(dataset, "targets", None)
            if wrapped or getattr(dataset, "target_transform", None):
                return names if targets is not None and targets[index] == label else ()
            return names
        if isinstance(dataset, Subset):
            wrapped = wrapped or type(dataset) is not Subset
            index = int(dataset.indices[index])
            dataset = dataset.dataset
        elif isinstance(dataset, ConcatDataset):
            part = bisect.bisect_right(dataset.cumulative_sizes, index)
            if part:
                index -= dataset.cumulative_sizes[part - 1]
            dataset = dataset.datasets[part]
        else:
            held = getattr(dataset, "__dict__", {}).values()
            inner: list[Any] = [one for one in held if isinstance(one, Dataset)]
            if len(inner) != 1 or not hasattr(inner[0], "__len__") or len(inner[0]) != len(dataset):
                break
            dataset = inner[0]
            wrapped = True
    return ()


def _own_names(dataset: Any) -> Sequence[Any]:
    """A Dataset's class names, where torchvision or Hugging Face keeps them."""
    names: Any = getattr(dataset, "classes", None)
    if hasattr(names, "__len__"):
        return names
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        return getattr(features.get("label"), "names", ())
    return ()


def _labels(
    items: list[_Item], datasets: Mapping[str, Any], path: str
) -> tuple[list[str], Rows, str]:
    """The classes, each item's class number, and where they came from in words.

    Splits are matched by their class names. An item without names is numbered as in training.
    """
    first = items[0]
    for item in items:
        if split_of(item.key) == "train":
            first = item
            break
    declared = list(map(str, _own_names(datasets[first.key])))
    training_names = declared or list(map(str, first.names))

    name_lists: dict[int, list[str]] = {}  # by `id`, as all the items of a Dataset share one
    labels = []
    for item in items:
        if id(item.names) not in name_lists:
            name_lists[id(item.names)] = list(map(str, item.names)) or training_names
        names = name_lists[id(item.names)]
        if training_names and item.label in (-1, NO_LABEL):
            labels.append(NO_LABEL)
        elif training_names and type(item.label) is int and 0 <= item.label < len(names):
            labels.append(names[item.label])
        else:  # the names do not explain the labels
            classes, numbers = number_classes([str(item.label) for item in items], path)
            return classes, numbers, "the items' labels"

    origin = "the items' labels, matched by the names of their classes"
    present = set(labels)
    are_declared = all(names == declared for names in name_lists.values())
    if are_declared and NO_LABEL not in present:  # two classes may share a name
        return declared, np.array([item.label for item in items], np.int64), origin
    places: dict[str, int] = {}
    for name in itertools.chain(training_names, *name_lists.values(), [NO_LABEL]):
        if name not in places and (name in present or name in declared):
            places[name] = len(places)
    classes = list(places)
    number_classes(classes, path)  # refuses Cat beside cat
    return classes, np.array([places[name] for name in labels], np.int64), origin
