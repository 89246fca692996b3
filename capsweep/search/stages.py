"""Where runs pause, and the stretches of epochs in which the model sees their curves."""

import math
from collections.abc import Sequence

import numpy as np

from capsweep.search.curves import Curve

_RUNG_RATIO = 2.5
_FIRST_RUNG = 0.05  # of the epochs, at least


class Stages:
    """A stage ends at each rung. The last epoch, which is what counts, is a stage of its own."""

    def __init__(self, epochs: int, pauses: bool) -> None:
        early = set()
        epoch = epochs / _RUNG_RATIO
        while epoch >= max(epochs * _FIRST_RUNG, 0.75):
            early.add(round(epoch))
            epoch /= _RUNG_RATIO
        self.epochs = epochs
        self.rungs = sorted({*early, epochs}) if pauses else [epochs]
        self.ends = sorted({*early, max(epochs - 1, 1), epochs})

    def ages(self) -> tuple[float, ...]:
        """From 0 at the first stage to 1 at the last, by the logarithm of the epoch."""
        if len(self.ends) == 1:
            return (1.0,)
        logs = np.log(self._means(range(1, self.epochs + 1)))
        return tuple((logs - logs[0]) / (logs[-1] - logs[0]))

    def ending_at(self, epoch: int) -> int:
        """The last stage that is whole by then, or else the first."""
        return max(sum(end <= epoch for end in self.ends) - 1, 0)

    def errors(self, curve: Curve) -> list[float]:
        """A run that has ended early stays as it was. One that has failed is infinitely bad."""
        errors = curve.errors
        if curve.has_failed:
            means = self._means(errors[:-1])
            return means + [math.inf] * (len(self.ends) - len(means))
        if curve.ended:
            errors = errors + errors[-1:] * (self.epochs - len(errors))
        return self._means(errors)

    def _means(self, errors: Sequence[float]) -> list[float]:
        """Of each whole stage. Its nth epoch has the weight n."""
        means = []
        start = 0
        for end in self.ends:
            if end > len(errors):
                break
            weights = range(1, end - start + 1)
            total = sum(map(math.prod, zip(weights, errors[start:end], strict=True)))
            means.append(total / sum(weights))
            start = end
        return means
