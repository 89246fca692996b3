"""Sizes of images, windows and capsule layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, field_validator

from capsweep.fields import Count, Settings, one_rule

Sides = tuple[int, int]  # a height and a width
Size = int | Sequence[int]  # the side of a square, or a height and a width


def as_sides(size: Size) -> Sides:
    if isinstance(size, int):
        return size, size
    height, width = size
    return height, width


def format_size(size: Size) -> str:
    """As in `32` and `224×160`."""
    height, width = as_sides(size)
    return str(height) if height == width else f"{height}×{width}"


class ImageShape(Settings):
    """What a model is built for. A square's `size` is always one number."""

    channels: Count
    size: Annotated[
        Count | Annotated[Sequence[Count], Field(min_length=2, max_length=2)],
        one_rule("should be a whole number greater than 0, or two as [height, width]"),
    ]
    classes: Count

    @field_validator("size")
    @classmethod
    def _square_as_one_number(cls, size: Size) -> Size:
        height, width = as_sides(size)
        return height if height == width else (height, width)

    @property
    def sides(self) -> Sides:
        return as_sides(self.size)

    @property
    def height(self) -> int:
        return self.sides[0]

    @property
    def width(self) -> int:
        return self.sides[1]

    def too_small(self, reason: str) -> str:
        return f"size {format_size(self.size)} is too small: {reason}"


@dataclass(frozen=True)
class Window:
    """A sliding window. It is square unless it has a `kernel_width`, as one over a whole grid."""

    kernel: int
    stride: int
    kernel_width: int | None = None

    @classmethod
    def over(cls, grid: Sides) -> "Window":
        return cls(grid[0], 1, grid[1])

    @property
    def sides(self) -> Sides:
        return self.kernel, self.kernel_width or self.kernel

    @property
    def area(self) -> int:
        return math.prod(self.sides)

    def positions(self, grid: Sequence[int], padding: int = 0) -> Sides:
        """How often the window fits down and across a grid of this height and width."""
        height, width = self.sides
        down = (grid[0] + 2 * padding - height) // self.stride + 1
        across = (grid[1] + 2 * padding - width) // self.stride + 1
        return down, across


@dataclass(frozen=True)
class LayerShape:
    """One routing layer: `parts` types on a `grid`, voting for `parents` types."""

    grid: Sides
    window: Window
    parts: int
    parents: int
    padding: int = 0
    pose: int = 4  # a pose is a `pose` × `pose` matrix
    index: int = 0  # from the lowest routing layer
    is_last: bool = False  # the class layer, which shares its matrices over positions
    image: Sides = (0, 0)  # the model's input, for the class layer's coordinates
    primary_grid: Sides = (0, 0)  # the primary capsules' grid, for the same

    @property
    def parent_grid(self) -> Sides:
        return self.window.positions(self.grid, self.padding)

    @property
    def positions(self) -> int:
        """Of the parents."""
        return math.prod(self.parent_grid)
