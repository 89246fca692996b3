"""Which value is white. A set has one scale, which is stored with its models."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Pixels
from capsweep.errors import InputError

_DEPTHS = (1, 8, 10, 12, 14, 16)  # the bits that cameras and scanners give
_TOLERANCE = 1e-4
_PIXELS_FOR_A_STUCK_ONE = 5000
_KINDS = {"uint8": "8-bit values", "integer": "wider integers", "floating": "floats"}


@dataclass(frozen=True)
class Scale:
    """White, for each kind of number that the set holds. A `fixed` scale was set by the user."""

    uint8: float | None = None
    integer: float | None = None
    floating: float | None = None
    fixed: bool = False

    @classmethod
    def given(cls, white: float) -> "Scale":
        return cls(min(white, 255), white, white, fixed=True)

    @classmethod
    def of_a_set(cls, stored: Mapping[str, Any], is_named: bool) -> "Scale":
        """Named sets hold bytes, and state no scale."""
        return cls(uint8=255) if is_named and not stored else cls(**stored)

    @classmethod
    def fitting(cls, highest: Mapping[str, float]) -> "Scale":
        """The least usual depth that holds the highest value of each kind."""
        whites: dict[str, Any] = {}
        for kind, value in highest.items():
            whites[kind] = cls().white(kind, value)
            if kind != "floating" and value:
                depth = min(bits for bits in _DEPTHS if value < 2**bits)
                whites[kind] = 2**depth - 1
        return cls(**whites)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    def white(self, kind: str, highest: float, picture: bool = False) -> float:
        """The white of one file, whose brightest pixel is `highest`. Raises `ValueError`.

        A file keeps the usual scale of its own kind if the set has none of that kind, or if it
        plainly follows another convention: 0 to 255, where the set has 0 to 1.
        """
        white: float | None = getattr(self, kind)
        if white and (self.fixed or white > 255 or highest < 2 * white):
            return white
        if kind == "uint8":
            return 255
        if highest > (65535 if kind == "integer" else 255 + _TOLERANCE):
            raise ValueError(
                f"its values reach {highest:g}, not 1 or 255. Give the value of white as data.white"
            )
        if kind == "integer" and (picture or highest > 255):
            self._check_that_it_fills_16_bits(highest)
            return 65535
        return 1 if highest < 2 else 255

    def _check_that_it_fills_16_bits(self, highest: float) -> None:
        """Beside a set of bytes or floats, nothing tells a dark image from one of fewer bits."""
        if self.integer or not (self.uint8 or self.floating) or not 1 < highest < 2 ** _DEPTHS[-2]:
            return
        way_on = "Save it with 8 bits"
        if not self.floating:
            way_on += " or, in a study, give its white as data.white"
        raise ValueError(
            f"its values reach {highest:,g}, so it may be dark or have fewer than 16 bits, and no "
            f"training image tells which. {way_on}"
        )


def kind_of(dtype: np.dtype[Any]) -> str:
    """The field of `Scale` for this number type. Raises `ValueError`."""
    if dtype.kind not in "buif":
        raise ValueError(f"it holds {dtype}, not numbers")
    if dtype == np.uint8:
        return "uint8"
    return "floating" if dtype.kind == "f" else "integer"


def as_bytes(values: NDArray[Any], white: float) -> Pixels:
    if values.dtype == np.bool_:
        return values * np.uint8(255)
    if values.dtype == np.uint8 and white == 255:
        return values
    scaled = values.astype(np.float32)  # a copy; fresh memory would cost more than the arithmetic
    scaled *= 255 / white
    scaled.round(out=scaled)
    return scaled.clip(0, 255, out=scaled).astype(np.uint8)


def check_range(lowest: float, highest: float) -> None:
    """Raise `ValueError` for negative, infinite or missing pixel values."""
    if not (lowest >= -_TOLERANCE and highest < math.inf):
        raise ValueError(
            f"its values run from {lowest:g} to {highest:g}, not from 0 to 1 or to 255. "
            "Shift them to start at 0, fill in any NaN, and leave standardising to data.standardise"
        )


class Brightness(NamedTuple):
    """All that a `Meter` records of one picture."""

    kind: str
    white: float
    highest: float
    channels: list[float]  # see `Meter.note_channels`


class Meter:
    """Converts images to 8 bits on a scale, and records how bright they were, for warnings.

    While the scale is not known, `guesses` has the white to try for each kind of number.
    """

    def __init__(self, scale: Scale, guesses: Mapping[str, float] | None = None) -> None:
        self.scale = scale
        self.guesses = guesses or {}
        self.peaks: dict[tuple[str, float], list[float]] = defaultdict(list)
        self.channels: dict[tuple[str, float, int], list[list[float]]] = defaultdict(list)

    def white(self, kind: str, highest: float, picture: bool = False) -> float:
        white = self._white(kind, highest, picture)
        self.peaks[kind, white].append(highest)
        return white

    def _white(self, kind: str, highest: float, picture: bool) -> float:
        white = self.scale.white(kind, highest, picture)  # it refuses what no guess may let in
        return self.guesses.get(kind, white)

    def only_picture(self) -> Brightness:
        """The record of a meter that has seen one picture."""
        [((kind, white), [highest])] = self.peaks.items()
        channels = next(iter(self.channels.values()), [[]])[0]
        return Brightness(kind, white, highest, channels)

    def agrees_with(self, picture: Brightness) -> bool:
        """Whether it would give the picture the white that it had."""
        return self._white(picture.kind, picture.highest, picture=True) == picture.white

    def add(self, picture: Brightness) -> None:
        kind, white, highest, channels = picture
        self.peaks[kind, white].append(highest)
        if channels:
            self.channels[kind, white, len(channels)].append(channels)

    def to_bytes(self, values: NDArray[Any], picture: bool = False) -> Pixels:
        """For one image, whose channels, if it has any, are last. Raises `ValueError`."""
        kind = kind_of(values.dtype)
        highest = float(values.max())
        check_range(float(values.min()), highest)
        white = self.white(kind, highest, picture)
        self.note_channels(kind, white, values.reshape(1, math.prod(values.shape[:2]), -1))
        return as_bytes(values, white)

    def highest(self) -> dict[str, float]:
        found: dict[str, float] = {}
        for (kind, _), peaks in self.peaks.items():
            found[kind] = max(found.get(kind, 0), *peaks)
        return found

    def clipping(self) -> Iterator[str]:
        for (_, white), peaks in sorted(self.peaks.items()):
            highest = max(peaks)
            if highest > white + _TOLERANCE:
                yield f"values of up to {highest:,g} were clipped at {white:,g}, which is white"

    def darkness(self) -> Iterator[str]:
        images = sum(map(len, self.peaks.values()))
        for (_, white), peaks in sorted(self.peaks.items()):
            most = float(np.quantile(peaks, 0.9, method="higher"))
            if 0 < 8 * most < white and 2 * len(peaks) >= images and not self.scale.fixed:
                yield (
                    f"the images are nearly black: most reach only {most:,g}, and white is "
                    f"{white:,g}"
                )

    def warnings(self) -> Iterator[str]:
        yield from self.clipping()
        for kind, white in sorted(self.peaks):
            usual = getattr(self.scale, kind)
            if usual not in (None, white):
                yield f"white is {white:,g} in some images, but {usual:,g} in the training images"
        for sentence in self.darkness():
            yield f"{sentence} (data.white sets it)"

    def note_channels(self, kind: str, white: float, values_NPC: NDArray[Any]) -> None:
        """Record each channel's brightest value, leaving out a few pixels that may be stuck."""
        if kind != "uint8":
            place = max(0, values_NPC.shape[1] - 2 - values_NPC.shape[1] // _PIXELS_FOR_A_STUCK_ONE)
            reached = np.partition(values_NPC, place, axis=1)[:, place]
            self.channels[kind, white, values_NPC.shape[2]] += reached.astype(float).tolist()

    def check_depth(self) -> None:
        """Raise if 8 bits would leave most deep images, or a channel of them, a few grey levels."""
        images = sum(map(len, self.peaks.values()))
        for (_, white, _), reached in sorted(self.channels.items()):
            if 2 * len(reached) < images:
                continue
            most = np.quantile(reached, 0.9, axis=0, method="higher")
            keep = f"data.white={white:g} to keep them so"
            if 0 < 8 * most.max() < white:
                raise InputError(
                    f"most images reach only {most.max():,g}, but white seems to be {white:,g}, "
                    f"which would leave them nearly black. Set data.white={most.max():g} to clip "
                    f"brighter pixels, or {keep}"
                )
            dim_channels = np.flatnonzero((most > 0) & (64 * most < white))
            if len(dim_channels):
                channel = dim_channels[0]
                raise InputError(
                    f"channel {channel + 1} of most images reaches only {most[channel]:,g}, but "
                    f"white is {white:,g}, which would leave it nearly black. Scale the channels "
                    f"alike, or set {keep}"
                )

    def account(self) -> str:
        """The scale, in words for the user."""
        parts = []
        for (kind, white), peaks in sorted(self.peaks.items()):
            parts.append(f"{white:,g} is white in {_KINDS[kind]}, which reach {max(peaks):,g}")
        text = "; ".join(parts)
        if self.scale.fixed:
            text += " (from data.white)"
        return text


def read_on_one_scale(
    read: Callable[[Meter], None], given: Scale | None, guesses: Mapping[str, float] | None = None
) -> Meter:
    """Call `read`, and again if its images turn out to need another scale than they got."""
    meter = Meter(given or Scale(), guesses)
    read(meter)
    highest = meter.highest()
    if given:
        whites: dict[str, Any] = {kind: given.white(kind, highest[kind]) for kind in highest}
        scale = Scale(**whites)
    else:
        scale = Scale.fitting(highest)
    if any(white != getattr(scale, kind) for kind, white in meter.peaks):
        meter = Meter(replace(scale, fixed=True))
        read(meter)
    meter.scale = given or scale
    if given is None:
        meter.check_depth()
    return meter
