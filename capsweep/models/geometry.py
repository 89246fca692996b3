"""Sizes of images, windows and capsule layers."""

from dataclasses import dataclass

from capsweep.fields import Count, Settings


class ImageShape(Settings):
    """What a model is built for."""

    channels: Count
    size: Count
    classes: Count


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
