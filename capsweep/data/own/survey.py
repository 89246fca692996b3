"""A quick look at a user's images, for choosing settings. Nothing goes into the cache."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsweep.data.fitting import typical_shape
from capsweep.data.images import are_grey
from capsweep.data.own.columns import marks_of_no_label
from capsweep.data.own.decoding import decode_file
from capsweep.data.own.file_tree import Tree, open_tree
from capsweep.data.own.listing import list_items
from capsweep.data.own.loading import arrays_in, tree_and_table
from capsweep.data.own.pictures import classes_of, unreadable_error
from capsweep.data.reading import USUAL, Reading
from capsweep.data.scale import Meter, Scale
from capsweep.data.sizes import Shape

_SAMPLE = 101
_THUMBNAIL = (16, 16)


@dataclass(frozen=True)
class Survey:
    """The counts are of all labelled images. The rest comes from a sample of them."""

    class_counts: dict[str, int]
    split_counts: dict[str, int]  # all are under `train` if the set has no splits of its own
    channels: int
    shape: Shape  # the median height and width, upright

    @property
    def count(self) -> int:
        return sum(self.class_counts.values())


def survey(path: Path, reading: Reading = USUAL) -> Survey:
    """`path` is as `data.path`. Raises `InputError`, as loading it would."""
    path, table = tree_and_table(path)
    with ExitStack() as stack:
        tree = stack.enter_context(open_tree(path))
        arrays = arrays_in(tree, stack)
        if arrays:
            labels, splits, (channels, height, width) = arrays.labels_and_shape(reading)
        else:
            items = list_items(tree, reading, table)[0]
            classes, numbers = classes_of(tree, items)
            labels = [classes[number] for number in numbers]
            splits = [item.split for item in items]
            channels, (height, width) = _sampled(tree, [item.name for item in items], reading)
    marks = marks_of_no_label(sorted(set(labels)), False, True)
    class_counts: Counter[str] = Counter()
    split_counts: Counter[str] = Counter()
    for label, split in zip(labels, splits, strict=True):
        if label not in marks:
            class_counts[label] += 1
            split_counts[split] += 1
    return Survey(dict(class_counts), dict(split_counts), channels, (height, width))


def _sampled(tree: Tree, names: Sequence[str], reading: Reading) -> tuple[int, Shape]:
    """The channels and the typical shape. Unreadable files are left for loading to report."""
    meter = Meter(reading.scale or Scale())
    channels = 1
    shapes = []
    problems = {}
    for place in np.random.RandomState(0).permutation(len(names))[:_SAMPLE]:
        name = names[place]
        try:
            pixels, shape = decode_file(tree.read(name), _THUMBNAIL, meter, "stretch")
        except ValueError as error:
            problems[name] = str(error)
            continue
        shapes.append(shape)
        if not are_grey(pixels[None])[0]:
            channels = len(pixels)
    if not shapes:
        raise unreadable_error(tree, problems, reading.skip_unreadable)
    return channels, typical_shape(np.array(shapes))
