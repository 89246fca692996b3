"""Random numbers that depend on an image's number alone, so any image can be made at any time."""

import numpy as np
from numpy.typing import NDArray


def uniform(numbers: NDArray[np.int64], seed: int, count: int) -> NDArray[np.float64]:
    """[count, N] in [0, 1), from the SplitMix64 finaliser."""
    start = _mix(np.full(1, seed, np.uint64) * np.uint64(256) + np.arange(count, dtype=np.uint64))
    bits = _mix(start[:, None] + numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return (bits >> np.uint64(11)) / 2.0**53


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
