"""Which attribute says that several images show one object, patient, specimen or video."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Rows
from capsweep.data.own.split_names import looks_like_a_split

# A column of this name identifies an object. So does one that ends in it, such as source_video.
OBJECTS = (
    *("object", "instance", "individual", "identity", "specimen", "lesion", "slide", "donor"),
    *("patient", "subject", "participant", "person", "writer", "signer", "video", "clip"),
)
_SHORT_FORMS = ("obj", "subj", "pid", "mrn", "vid")
# These do so with a word for a number, as in case_id.
_WITH_AN_ID = (
    *("case", "sample", "study", "exam", "scan", "series", "session", "visit", "volume"),
    *("sequence", "seq", "scene", "track", "recording", "group", "user", "animal", "plant"),
)
_ID = "(id|uid|uuid|identifier|no|nr|num|number|name|code|key|index|idx|file|filename|path)"
_NAMES_AN_OBJECT = re.compile(
    rf"(.*_)?({'|'.join(OBJECTS)})|({'|'.join(_SHORT_FORMS)})_?{_ID}?"
    rf"|.*({'|'.join(OBJECTS + _WITH_AN_ID)})_?{_ID}|{_ID}_?({'|'.join(OBJECTS + _WITH_AN_ID)})"
)
_NAMES_AN_ID = re.compile(r"(.*_)?(id|uid|uuid)|id_.*")
_NAMES_A_KIND = re.compile(r"class|label|categor|species|breed|type|genus|family|variety|grade")
_FEWEST = 3  # objects: one each for training, validation and testing


@dataclass(frozen=True)
class Candidate:
    """`columns` could be `data.group_by`, and `objects` numbers each image's object."""

    columns: tuple[str, ...]
    objects: Rows
    is_sure: bool  # its name says so too, and not only its values


def candidates(attributes: Mapping[str, NDArray[Any]], labels: Rows) -> list[Candidate]:
    """Of columns that lie within each other, such as videos of patients, only the widest."""
    found = []
    for name, values in attributes.items():
        candidate = _candidate(name, values, labels)
        if candidate is not None:
            found.append(candidate)
    found = [one for one in found if one.is_sure] or found
    for one, other in itertools.permutations(found[::-1], 2):
        names = [kept.columns for kept in found]
        if other.columns in names and _lies_within(one.objects, other.objects):
            found = [kept for kept in found if kept is not one]
    return found


def numbered(*columns: NDArray[Any]) -> Rows:
    """From 0 in sorted order, and equal for rows that agree in every column."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        distinct, places = np.unique(values, return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + places, return_inverse=True)[1]
    return numbers


def _candidate(name: str, values: NDArray[Any], labels: Rows) -> Candidate | None:
    words = re.sub(r"[\W_]+", "_", name.lower()).strip("_")
    objects = numbered(values)
    sizes = np.bincount(objects)
    is_a_flag = len(sizes) < _FEWEST and not re.search(rf"{_ID}$", words) and words not in OBJECTS
    if sizes.max() == 1 or is_a_flag or _lies_within(labels, objects):
        return None
    if _NAMES_AN_OBJECT.fullmatch(words):
        in_class = numbered(labels, objects)
        restarts_in_each_class = in_class.max() + 1 >= 1.5 * len(sizes)
        if words.startswith("instance") and restarts_in_each_class:  # as in smallNORB and ETH-80
            return Candidate(("label", name), in_class, True)
        return Candidate((name,), objects, True)
    if _NAMES_A_KIND.search(words) or looks_like_a_split(name):
        return None
    has_several_in_a_class = len(sizes) >= _FEWEST * len(np.unique(labels))
    if not (has_several_in_a_class and _lies_within(objects, labels)):
        return None
    if _NAMES_AN_ID.fullmatch(words):
        return Candidate((name,), objects, True)
    if np.median(sizes) > 1 and _are_codes(values):
        return Candidate((name,), objects, False)
    return None


def _lies_within(inner: Rows, outer: Rows) -> bool:
    """Whether images that share a value of `inner` always share one of `outer`."""
    return numbered(inner, outer).max() == numbered(inner).max()


def _are_codes(values: NDArray[Any]) -> bool:
    """Whole numbers, or text with digits in it; and not measurements or words."""
    if values.dtype.kind == "U":
        return all(re.search(r"\d", value) for value in np.unique(values).tolist())
    return values.dtype.kind in "iu"
