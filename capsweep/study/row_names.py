"""A row's name is its variant's, followed by KEY=VALUE for each axis of the matrix."""

import re
from collections.abc import Container, Mapping

_AXIS = re.compile(r"(?:^| )((?:data|model|train|resources|search)\.[\w.-]+|seeds)=")


def split_name(name: str) -> tuple[str, dict[str, str]]:
    variant, *rest = _AXIS.split(name) if "=" in name else [name]
    return variant, dict(zip(rest[::2], rest[1::2], strict=True))


def without_axes(name: str, dropped: Container[str]) -> str:
    variant, axes = split_name(name)
    kept = (f"{key}={value}" for key, value in axes.items() if key not in dropped)
    return " ".join(filter(None, [variant, *kept]))


def relabelled(name: str, labels: Mapping[str, str]) -> str:
    """A variant's label also serves each of its rows in a matrix."""
    variant = split_name(name)[0]
    return labels.get(name, labels.get(variant, variant) + name[len(variant) :])


def is_called(name: str, given: str) -> bool:
    """Whether `given` is the whole name, the variant's, or one axis with or without its key."""
    variant, axes = split_name(name)
    return given in (name, variant, *axes.values(), *map("=".join, axes.items()))
