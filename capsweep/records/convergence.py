"""Whether a finished run's curves show that it was stopped too soon. No test image has a say."""

import math

from capsweep.metrics import MAIN
from capsweep.planning.runs import History

NOT_CONVERGED = "not converged"  # how each of these notes starts
NEAR_CHANCE = f"{NOT_CONVERGED}: the error is still over half of that of guessing"
ERROR_FALLING = f"{NOT_CONVERGED}: the validation error was still falling fast"
LOSS_FALLING = f"{NOT_CONVERGED}: the training loss was still falling fast"

_ERROR_FALL = 5  # points
_LOSS_FALL = 0.25  # of the first epoch's loss
_LEAST_CHANCE = 50  # with one common class guessing errs less, which is no sign of skill


def why_not_converged(
    history: History, epochs: int, train_error: float | None, chance: float | None
) -> str | None:
    """A note, or `None` if the curves give no reason for doubt.

    `epochs` were asked for, and `chance` is the error of guessing on the validation images.
    """
    if not history:
        return None
    if chance is not None and _is_near_chance(history, train_error, chance):
        return NEAR_CHANCE
    if len(history) < epochs:  # it ran out of patience, or reached its target
        return None
    if MAIN in history[-1]:
        return ERROR_FALLING if _late_fall(history, MAIN) > _ERROR_FALL else None
    if _late_fall(history, "loss") > _LOSS_FALL * abs(history[0].get("loss", math.inf)):
        return LOSS_FALLING
    return None


def _is_near_chance(history: History, train_error: float | None, chance: float) -> bool:
    """A model that fits its training images has learned, however badly it does on others."""
    limit = max(chance, _LEAST_CHANCE) / 2
    if train_error is not None:
        return train_error > limit
    has_fitted = history[-1].get("loss", 0) < history[0].get("loss", 0) / 2
    return history[-1].get(MAIN, 0) > limit and not has_fitted


def _late_fall(history: History, name: str) -> float:
    """From the lowest value in the first half of the run to the last one.

    A decayed learning rate flattens the end of any curve, but is still half its peak midway.
    """
    first_half = history[: math.ceil(len(history) / 2)]
    values = [line[name] for line in first_half if name in line]
    if not values or name not in history[-1]:
        return 0
    return min(values) - history[-1][name]
