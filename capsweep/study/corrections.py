"""Declared changes to capsweep's own arithmetic, so that no corrected number is served again.

A run records the corrections that its release had. One that lacks a correction which applies to its
config is in no table, and is trained again. So a new entry retrains just the runs that it touches.

When you change a number that training or scoring gives:

1. Append a `Correction` to `CORRECTIONS`, as in

       Correction(
           name="em-variance-floor",
           what="EM routing added extra_variance twice.",
           applies=lambda config: config.model["name"] == "em",
       )

   If only the rounding changes, as with a new order of summation, append it to `ROUNDINGS`
   instead. That retrains nothing.
2. Run `python scripts/record_golden.py`, which records the numbers of the cases in
   `tests/models/test_golden.py` that the entry applies to.
3. Tell users in the changelog.

Never remove, rename or narrow a released entry: stored runs name it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from capsweep.study.schema import Config


@dataclass(frozen=True)
class Correction:
    """`what` says what was wrong, and `applies` whether a config's numbers were affected."""

    name: str
    what: str
    applies: Callable[[Config], bool]


TURNED_CALIBRATION = Correction(
    name="turned-calibration",
    what="Under data.rotation, batch normalisation was calibrated on upright images.",
    applies=lambda config: bool(config.data.rotation),
)
TURNED_FIRST = Correction(
    name="turned-first",
    what="data.rotation turned training images after they were resized, standardised or warped.",
    applies=lambda config: bool(config.data.rotation),
)
SHIFTED_CALIBRATION = Correction(
    name="shifted-calibration",
    what="A vae that trained on shifted images had its batch statistics from centred ones.",
    applies=lambda config: config.calibrates_on_augmented_images,
)

CORRECTIONS: tuple[Correction, ...] = (TURNED_CALIBRATION, TURNED_FIRST, SHIFTED_CALIBRATION)
ROUNDINGS: tuple[Correction, ...] = ()


def applying(config: Config) -> list[str]:
    """The names of the corrections that apply to a config, oldest first."""
    return [correction.name for correction in CORRECTIONS if correction.applies(config)]
