"""Lengths of time, as Slurm writes them."""

import math
import re

from capsweep.errors import InputError

_DAY, _HOUR, _MINUTE = 86400, 3600, 60
_UNITS = {  # of each number, by whether days come first and by how many numbers follow
    (False, 1): [_MINUTE],
    (False, 2): [_MINUTE, 1],
    (False, 3): [_HOUR, _MINUTE, 1],
    (True, 1): [_DAY, _HOUR],
    (True, 2): [_DAY, _HOUR, _MINUTE],
    (True, 3): [_DAY, _HOUR, _MINUTE, 1],
}


def seconds(text: str) -> float:
    """Raises `InputError`."""
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    if not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}", text):
        raise InputError(
            f"--time is {text!r}, but should be minutes, as in 90, "
            "or look like 4:00:00, or 2-00:00:00 for two days"
        )
    units = _UNITS["-" in text, text.count(":") + 1]
    numbers = map(int, re.split("[-:]", text))
    return sum(number * unit for number, unit in zip(numbers, units, strict=True))
