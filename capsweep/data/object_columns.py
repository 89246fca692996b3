"""Which attribute says that several images show one object, patient, specimen or video."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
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
# These do so with a word for a number, as in case_id. Alone, they may.
_WITH_AN_ID = (
    *("case", "sample", "study", "exam", "scan", "series", "session", "visit", "volume", "wsi"),
    *("sequence", "seq", "scene", "track", "recording", "group", "user", "speaker", "pat"),
    *("animal", "mouse", "eye", "plant", "tree", "leaf"),
)
SUBFOLDER = "subfolder"  # the attribute of a folder inside a class's

_ID = "(id|uid|uuid|identifier|no|nr|num|number|name|code|key|index|idx|file|filename|path)"
_NAMES_AN_OBJECT = re.compile(
    rf"(.*_)?({'|'.join(OBJECTS)})|({'|'.join(_SHORT_FORMS)})_?{_ID}?"
    rf"|.*({'|'.join(OBJECTS + _WITH_AN_ID)})_?{_ID}|{_ID}_?({'|'.join(OBJECTS + _WITH_AN_ID)})"
)
_NAMES_AN_ID = re.compile(rf"(.*_)?(id|uid|uuid)|id_.*|{'|'.join(_WITH_AN_ID)}")
_NAMES_A_KIND = re.compile(r"class|label|categor|species|breed|type|genus|family|variety|grade")
_NAMES_A_CONDITION = re.compile(
    r"site|hospital|cent(er|re)|camera|device|scanner|annotator|rater|reader|batch|light"
    r"|view|pose|frame|slice|tile|patch"
)
_FEWEST = 3  # objects of a class: one each for training, validation and testing
_FEWEST_NAMES = 5  # fewer words than this in a class are taken for kinds
_FEWEST_ACROSS = 10  # fewer values than this, each in several classes, are taken for conditions


class Evidence(IntEnum):
    """How sure it is that a column identifies objects."""

    VALUES = 1  # too little to act on
    LIKELY_NAME = 2
    NAME = 3


@dataclass(frozen=True)
class Candidate:
    """`columns` could be `data.group_by`, and `objects` numbers each image's object."""

    columns: tuple[str, ...]
    objects: Rows
    evidence: Evidence

    @property
    def is_sure(self) -> bool:
        return self.evidence > Evidence.VALUES

    @property
    def count(self) -> int:
        return int(self.objects.max()) + 1


def candidates(attributes: Mapping[str, NDArray[Any]], labels: Rows) -> list[Candidate]:
    """The columns with the best evidence of naming objects, those with the most objects first.

    Of columns that lie within each other, such as videos of patients, it gives only the widest.
    """
    found = []
    for name, values in attributes.items():
        candidate = _candidate(name, values, labels)
        if candidate is not None:
            found.append(candidate)
    if not found:
        return []
    found = [one for one in found if one.count >= _FEWEST] or found
    best = max(one.evidence for one in found)
    kept = {one.columns: one for one in found if one.evidence == best}
    for inner, outer in itertools.permutations(reversed(kept.values()), 2):
        if outer.columns in kept and _lies_within(inner.objects, outer.objects):
            kept.pop(inner.columns, None)
    return sorted(kept.values(), key=lambda one: -one.count)


def numbered(*columns: NDArray[Any]) -> Rows:
    """A number for each row, from 0 in sorted order. Rows that agree in every column share one."""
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
    evidence = _evidence(words, values, objects, labels)
    if evidence is None:
        return None
    in_class = numbered(labels, objects)
    restarts_in_each_class = in_class.max() + 1 >= 1.5 * len(sizes)
    if words.startswith("instance") and restarts_in_each_class:  # as in smallNORB and ETH-80
        return Candidate(("label", name), in_class, evidence)
    return Candidate((name,), objects, evidence)


def _evidence(name: str, values: NDArray[Any], objects: Rows, labels: Rows) -> Evidence | None:
    sizes = np.bincount(objects)
    are_codes = _are_codes(values)
    in_a_class = (numbered(labels, objects).max() + 1) / len(np.unique(labels))
    if _NAMES_AN_OBJECT.fullmatch(name):
        are_few_words = values.dtype.kind == "U" and not are_codes and len(sizes) < _FEWEST_NAMES
        return Evidence.VALUES if are_few_words else Evidence.NAME  # a photograph has a subject too
    if _NAMES_A_KIND.search(name) or looks_like_a_split(name) or in_a_class < _FEWEST:
        return None
    is_a_folder = name.startswith(SUBFOLDER)
    stays_in_a_class = _lies_within(objects, labels)
    if is_a_folder and are_codes:
        return Evidence.LIKELY_NAME
    if not stays_in_a_class and (len(sizes) < _FEWEST_ACROSS or _NAMES_A_CONDITION.search(name)):
        return None
    if _NAMES_AN_ID.fullmatch(name):
        return Evidence.LIKELY_NAME
    if np.median(sizes) == 1:
        return None
    if stays_in_a_class or is_a_folder:
        are_names = values.dtype.kind == "U" and in_a_class >= _FEWEST_NAMES
        return Evidence.VALUES if are_codes or are_names else None
    are_serial = all(re.fullmatch(r"[^\W\d]+-?\d+", str(value)) for value in np.unique(values))
    return Evidence.VALUES if are_serial else None


def _lies_within(inner: Rows, outer: Rows) -> bool:
    """Whether images that share a value of `inner` always share one of `outer`."""
    return numbered(inner, outer).max() == numbered(inner).max()


def _are_codes(values: NDArray[Any]) -> bool:
    """Whole numbers, or text with digits in it; and not measurements or words."""
    if values.dtype.kind == "U":
        return all(re.search(r"\d", value) for value in np.unique(values).tolist())
    return values.dtype.kind in "iu"
