"""The mean and deviation over seeds. Tables, the report and MLflow all average with this."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Sample(NamedTuple):
    """`std` is the sample deviation. It is NaN for one value, and so is the mean of none."""

    n: int
    mean: float
    std: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        n = len(values)
        if n == 0:
            return cls(0, math.nan, math.nan)
        if n == 1:
            return cls(1, values[0], math.nan)
        if len(set(values)) == 1:  # without rounding, so that equal seeds tie with equal seeds
            return cls(n, values[0], 0.0)
        mean = math.fsum(values) / n
        deviations = [value - mean for value in values]
        return cls(n, mean, math.hypot(*deviations) / math.sqrt(n - 1))
