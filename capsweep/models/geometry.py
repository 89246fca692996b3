"""Sizes of the capsule backbone's feature maps. No layer pads."""

from dataclasses import dataclass

from capsweep.fields import Count, Settings

POSE = 4  # a pose is a POSE × POSE matrix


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


STEM = Window(kernel=5, stride=2)
CAPSULE_WINDOWS = (Window(kernel=3, stride=2), Window(kernel=3, stride=1))


def smallest_image() -> int:
    """The image size that leaves one position for the class layer."""
    size = 1
    for window in reversed((STEM, *CAPSULE_WINDOWS)):
        size = (size - 1) * window.stride + window.kernel
    return size
