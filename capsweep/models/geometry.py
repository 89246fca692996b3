"""Sizes of images, windows and capsule layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import field_validator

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
        Count | tuple[Count, Count],
        one_rule("should be a whole number greater than 0, or two as [height, width]"),
    ]
    classes: Count

    @field_validator("size")
    @classmethod
    def _square_as_one_number(cls, size: Size) -> Any:
        height, width = as_sides(size)
        return height if height == width else size

    @property
    def sides(self) -> Sides:
        return as_sides(self.size)

    @property
    def height(self) -> int:
        return self.sides[0]

    @property
    def width(self) -> int:
        return self.sides[1]


@dataclass(frozen=True)
class Window:
    """A square sliding window."""

    kernel: int
    stride: int

    def positions(self, size: int) -> int:
        """How often the window fits along a side of length `size`."""
        return (size - self.kernel) // self.stride + 1


@dataclass(frozen=True)
class LayerShape:
    """One routing layer: `parts` types on a `size` × `size` grid, voting for `parents` types."""

    size: int
    window: Window
    parts: int
    parents: int
    padding: int = 0
    pose: int = 4  # a pose is a `pose` × `pose` matrix
    index: int = 0  # from the lowest routing layer
    is_last: bool = False  # the class layer, which shares its matrices over positions
    image_size: int = 0  # the side of the model's input, for the class layer's coordinates
    primary_grid: int = 0  # the side of the primary capsules' grid, for the same

    @property
    def side(self) -> int:
        """The side of the parents' grid."""
        return self.window.positions(self.size + 2 * self.padding)
