"""The runs that a search knows of, and the stages in which the model sees their curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from capsweep.search.knobs import P


@dataclass
class Curve:
    """One config with one seed. `trial` counts the configs."""

    trial: int
    seed: int
    errors: list[float] = field(default_factory=list)
    ended: bool = False
    asked_up_to: int | None = None  # by a job that is out

    @property
    def has_failed(self) -> bool:
        return self.ended and not (self.errors and math.isfinite(self.errors[-1]))

    @property
    def epochs(self) -> int:
        """With those that are being trained."""
        return self.asked_up_to or len(self.errors)

    def extend(self, errors: Sequence[float]) -> None:
        """The first value that is not finite ends it."""
        for error in errors:
            self.errors.append(float(error))
            if not math.isfinite(error):
                self.ended = True
                return


class Stages:
    """Stretches of epochs. The last is the last epoch alone, and runs pause at `rungs`."""

    def __init__(self, epochs: int, pauses: bool) -> None:
        early = set()
        epoch = epochs / P["eta"]
        while epoch >= max(epochs * P["least"], 0.75):
            early.add(round(epoch))
            epoch /= P["eta"]
        self.rungs = sorted({*early, epochs}) if pauses else [epochs]
        self.ends = sorted({*early, max(epochs - P["late"], 1), epochs})
        self.last = len(self.ends) - 1

    def ages(self) -> tuple[float, ...]:
        """From 0 to 1, by the logarithm of each stage's middle."""
        if len(self.ends) == 1:
            return (1.0,)
        epochs = np.arange(1, self.ends[-1] + 1)
        logs = np.log(self.means(epochs.tolist()))
        return tuple((logs - logs[0]) / (logs[-1] - logs[0]))

    def reached_by(self, epoch: int) -> int:
        """How many stages are whole by then."""
        return sum(end <= epoch for end in self.ends)

    def means(self, errors: Sequence[float]) -> list[float]:
        """Of each whole stage. Its later epochs count for more."""
        means = []
        start = 0
        for end in self.ends[: self.reached_by(len(errors))]:
            weights = [float(place) ** P["smooth"] for place in range(1, end - start + 1)]
            total = sum(map(math.prod, zip(weights, errors[start:end], strict=True)))
            means.append(total / sum(weights))
            start = end
        return means

    def values(self, curve: Curve) -> list[float]:
        """A run that has ended early stays as it was. One that has failed is infinitely bad."""
        errors = curve.errors
        if curve.has_failed:
            values = self.means(errors[:-1])
            return values + [math.inf] * (len(self.ends) - len(values))
        if curve.ended:
            errors = errors + errors[-1:] * (self.ends[-1] - len(errors))
        return self.means(errors)
