"""The class that sensitivity, specificity and average precision speak of."""

import re
from collections.abc import Sequence

import numpy as np

from capsweep.data.images import ImageSet, Rows
from capsweep.data.settings import DataSettings
from capsweep.errors import InputError, suggestion

_NEGATIVE_NAME = re.compile(
    r"0|-1|0\.0|(no|not|non|without)([\W_].*)?|false|neg|negatives?|normal|healthy|benign|controls?"
    r"|absent|uninfected|good|ok"
)


def positive_class(source: ImageSet, settings: DataSettings) -> int | None:
    """Its number. Of more than two classes, only the user can name one."""
    if settings.positive is not None and settings.paired:
        raise InputError("data.positive needs one label an image")
    if settings.positive is not None:
        return _named(settings.positive, source.classes)
    if len(source.classes) != 2:
        return None
    first_is_negative = _sounds_negative(source.classes[0])
    if first_is_negative != _sounds_negative(source.classes[1]):
        return 1 if first_is_negative else 0
    sizes = np.bincount(source.train.labels, minlength=2)
    return 0 if sizes[0] < sizes[1] else 1


def _named(name: str, classes: Sequence[str]) -> int:
    if name in classes:
        return classes.index(name)
    alike = [number for number, other in enumerate(classes) if other.lower() == name.lower()]
    if len(alike) != 1:
        raise InputError(f"data.positive is {name}, which is no class. {suggestion(name, classes)}")
    return alike[0]


def _sounds_negative(name: str) -> bool:
    return _NEGATIVE_NAME.fullmatch(name.lower()) is not None


def has_both_sides(labels: Rows, positive: int | None) -> bool:
    """Whether the positive class and another are there; or, if none is positive, any two."""
    if positive is None:
        return len(np.unique(labels)) > 1
    return 0 < int(np.count_nonzero(labels == positive)) < len(labels)
