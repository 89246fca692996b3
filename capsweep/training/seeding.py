"""The global random generators, which a user's code may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from capsweep.evaluation.inference import seed_torch


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch, NumPy and `random` for a block, and then leave them as they were."""
    of_python = random.getstate()
    of_numpy = np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            seed_torch(seed, device)
            # Equal seeds would give NumPy and torch the same stream.
            np.random.seed([seed, 1])
            random.seed(f"{seed}")
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def host_state() -> object:
    """It changes with every draw from NumPy or `random`."""
    _, key, *place = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), place
