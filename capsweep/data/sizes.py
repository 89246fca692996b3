"""The size of an image: one side for a square, or [height, width]."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from capsweep.fields import Count, one_rule

Shape = tuple[int, int]  # height and width
Fit = Literal["pad", "crop", "stretch"]


def as_shape(size: int | Sequence[int]) -> Shape:
    if isinstance(size, int):
        return size, size
    height, width = size
    return height, width


def side_or_shape(size: int | Sequence[int]) -> int | Shape:
    height, width = as_shape(size)
    return height if height == width else (height, width)


def as_size(size: int | Sequence[int]) -> int | list[int]:
    """As settings and files store it. A square has one spelling, so that its runs have one key."""
    short = side_or_shape(size)
    return short if isinstance(short, int) else list(short)


def largest(sizes: Iterable[int | Sequence[int]]) -> int | list[int]:
    """The least size that holds each of these."""
    heights, widths = zip(*map(as_shape, sizes), strict=True)
    return as_size((max(heights), max(widths)))


def in_words(size: int | Sequence[int]) -> str:
    return "{}×{}".format(*as_shape(size))


def scaled_to_fit(image: Sequence[int], shape: Shape, fit: Fit = "pad") -> Shape:
    """An image's height and width once it just fits into `shape` or, for `crop`, just covers it."""
    if fit == "stretch":
        return shape
    factors = (shape[0] / image[0], shape[1] / image[1])
    factor = max(factors) if fit == "crop" else min(factors)
    return max(1, round(image[0] * factor)), max(1, round(image[1] * factor))


def centred(inner: Sequence[int], outer: Sequence[int]) -> tuple[slice, slice]:
    """The rows and columns of `outer` that `inner` covers, if they have one centre."""
    top = max(0, (outer[0] - inner[0]) // 2)
    left = max(0, (outer[1] - inner[1]) // 2)
    return slice(top, top + inner[0]), slice(left, left + inner[1])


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
