"""What is kept of each decoded file, so that only new and changed files are decoded again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from capsweep.data.images import Pixels
from capsweep.data.own.pixel_file import PixelFile
from capsweep.data.scale import Brightness, Meter
from capsweep.data.sizes import Shape


class DecodedFile(NamedTuple):
    stamp: tuple[int, ...]  # see `Tree.stamps`
    shape: Shape  # before it was fitted
    brightness: Brightness


def to_bytes(files: Mapping[str, DecodedFile]) -> bytes:
    """`files` is by name, in the order of the pixels."""
    return json.dumps(files).encode()


@dataclass(frozen=True)
class DecodedFiles:
    """The files of a set when it was last read, with their places among its pixels."""

    files: Mapping[str, tuple[int, DecodedFile]] = field(default_factory=dict)
    pixels: PixelFile | None = None

    @classmethod
    def from_bytes(cls, content: bytes, pixels: PixelFile) -> Self:
        files = {}
        for place, (name, (stamp, shape, brightness)) in enumerate(json.loads(content).items()):
            files[name] = place, DecodedFile(tuple(stamp), tuple(shape), Brightness(*brightness))
        return cls(files, pixels)

    def whites(self) -> dict[str, float]:
        """The white that each kind of number had."""
        return {file.brightness.kind: file.brightness.white for _, file in self.files.values()}

    def get(
        self, name: str, stamp: tuple[int, ...], meter: Meter
    ) -> tuple[Pixels, DecodedFile] | None:
        """What decoding the file on the meter's scale would give, if that is known."""
        if self.pixels is None or name not in self.files:
            return None
        place, file = self.files[name]
        if file.stamp != stamp or not meter.agrees_with(file.brightness):
            return None
        pixels = self.pixels(np.array([place]))[0]
        if len(pixels) == 1:  # the set was all grey
            pixels = pixels.repeat(3, axis=0)
        return pixels, file
