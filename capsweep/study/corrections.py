"""Declared changes to capsweep's own arithmetic, so that no corrected number is served again.

A run's key holds the names of the corrections that apply to its config. A new entry therefore
retrains the runs that it applies to, and no others.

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

Never remove, rename or narrow a released entry: that would change the keys of stored runs.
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


CORRECTIONS: tuple[Correction, ...] = ()
ROUNDINGS: tuple[Correction, ...] = ()


def applying(config: Config) -> list[str]:
    """The names of the corrections that apply to a config, oldest first."""
    return [correction.name for correction in CORRECTIONS if correction.applies(config)]
