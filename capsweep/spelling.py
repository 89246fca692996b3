"""Values and durations as short text."""

from collections.abc import Sequence
from typing import Any


def spell(value: Any, digits: int | None = None) -> str:
    """A setting's value as it would be typed after KEY=, optionally rounded for display."""
    if isinstance(value, list | tuple):
        return ",".join(spell(item, digits) for item in value)
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and digits:
        return f"{float(f'{value:.{digits}g}'):g}"
    return str(value)


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[Any], most: int = 5) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(spell(item, digits=10) for item in items[:most]) + more
