"""The size of an image: one side for a square, or [height, width]."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from capsweep.fields import Count, one_rule

Shape = tuple[int, int]  # height and width


def as_shape(size: int | list[int] | tuple[int, ...]) -> Shape:
    if isinstance(size, int):
        return size, size
    height, width = size
    return height, width


def as_size(size: int | list[int] | tuple[int, ...]) -> int | list[int]:
    """As settings and files store it. A square has one spelling, so that its runs have one key."""
    height, width = as_shape(size)
    return height if height == width else [height, width]


def in_words(size: int | list[int] | tuple[int, ...]) -> str:
    return "{}×{}".format(*as_shape(size))


def _from_text(given: Any) -> Any:
    typed = re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", given) if isinstance(given, str) else None
    return [int(side) for side in typed.groups()] if typed else given


Side = Annotated[Count, Field(le=1024)]
Size = Annotated[
    Side | Annotated[list[Side], Field(min_length=2, max_length=2)],
    one_rule("should be a side of 1 to 1024 pixels, or two as [height, width]"),
    BeforeValidator(_from_text),
    AfterValidator(as_size),
]
