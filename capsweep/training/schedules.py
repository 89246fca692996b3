"""What changes from step to step: the learning rate, β, and when to look at validation."""

import math
from typing import NamedTuple

from torch import Tensor

from capsweep.study.train_settings import TrainSettings

_BETA_CYCLES = 4
_GAP_WHEN_FAR = 0.25  # of the steps taken so far
_GAP_WHEN_NEAR = 0.03


class Schedule(NamedTuple):
    """One step's values. They are tensors, so that one CUDA graph serves every step."""

    lr: Tensor
    beta: Tensor
    progress: Tensor  # of the run, from 0 to 1
    per_image: Tensor  # 1 over the number of training images


def learning_rate(settings: TrainSettings, step: int, steps: int) -> float:
    """Linear warm-up, over at most a fifth of the run, times the schedule."""
    warmup = min(1, (step + 1) / max(1, min(settings.warmup_steps, steps // 5)))
    decay = (1 + math.cos(math.pi * step / steps)) / 2 if settings.schedule == "cosine" else 1
    return settings.lr * warmup * decay


def beta(settings: TrainSettings, step: int, steps: int) -> float:
    """A schedule rises from zero over `beta_ramp` of the run, or of each of four cycles."""
    if settings.beta_schedule == "constant":
        return settings.beta
    cycles = _BETA_CYCLES if settings.beta_schedule == "cyclical" else 1
    phase = (step * cycles % steps + cycles) / steps
    return settings.beta * min(1, phase / settings.beta_ramp)


def steps_to_next_check(settings: TrainSettings, step: int, error: float) -> float:
    """Errors fall roughly with the logarithm of the steps, so the gaps grow in proportion."""
    if settings.target_error is None:
        return math.inf
    if settings.check_every:
        return settings.check_every - step % settings.check_every
    near = error < min(2 * settings.target_error, settings.target_error + 15)
    if near:
        return max(1, round(step * _GAP_WHEN_NEAR))
    return max(4, round(step * _GAP_WHEN_FAR))
