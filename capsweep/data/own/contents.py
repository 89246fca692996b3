"""What a reader found in a user's set, besides the pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Rows
from capsweep.data.own.columns import is_minus_one, marks_of_no_label
from capsweep.data.own.decoded_files import DecodedFile
from capsweep.data.reading import Reading
from capsweep.data.scale import Scale
from capsweep.errors import InputError
from capsweep.formatting import count, listed

NO_LABEL = "unlabelled"


@dataclass(frozen=True)
class Contents:
    """In the order of the pixels that the reader wrote. An image with no split is left out."""

    classes: Sequence[str]
    labels: Rows
    splits: Sequence[str]
    attributes: Mapping[str, NDArray[Any]]
    warnings: Sequence[str]
    scale: Scale
    account: Mapping[str, str]
    filled: NDArray[np.int64]  # [N, 2]: each image's height and width without its padding
    files: Mapping[str, DecodedFile] = field(default_factory=dict)


def without_unlabelled(contents: Contents, reading: Reading) -> Contents:
    """Leave out and count the images whose label says that they have none."""
    if reading.use == "ood":
        return contents
    splits = np.array(contents.splits)
    minus_one = np.array([is_minus_one(name) for name in contents.classes])[contents.labels]
    shares_a_split = bool(set(splits[minus_one]) & set(splits[~minus_one]))
    marks = marks_of_no_label(contents.classes, shares_a_split, reading.as_stored)
    if not marks:
        return contents
    is_class = np.array([name not in marks for name in contents.classes])
    kept = is_class[contents.labels]
    if not kept.any():
        raise InputError(f"every label is {listed(marks)}, which stands for no label")
    examples = listed(contents.attributes["file"][~kept].tolist(), 3)
    warning = (
        f"left out {count(int((~kept).sum()), 'image')} whose label {listed(marks)} stands for "
        f"no label: {examples}"
    )
    return replace(
        contents,
        classes=[name for name in contents.classes if name not in marks],
        labels=np.where(kept, np.cumsum(is_class)[contents.labels] - 1, 0),
        splits=np.where(kept, splits, "").tolist(),
        warnings=[*contents.warnings, warning],
    )
