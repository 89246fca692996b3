"""What the data package does only for studies that earlier releases stored.

Those releases read a user's images differently in three ways:

- They took each file on the usual scale of its number type, where a set now has one scale.
- They guessed where a set is now refused as ambiguous: the outer of two levels of folders were the
  classes, and −1 beside 0 and 1 was a class. `Reading.as_stored` turns these guesses back on.
- They did not keep copies of a picture on one side of a split.

A stored study does not say which of these it had, so `load_splits` tries each combination until
one gives the stored digest.
"""

from collections.abc import Iterator
from dataclasses import replace

from capsweep.data.images import Images
from capsweep.data.reading import Reading
from capsweep.data.scale import Scale
from capsweep.data.settings import DataSettings


def possible_readings(current: Reading) -> Iterator[tuple[Reading, bool]]:
    """Each way to read the images, today's first, and whether it keeps copies together."""
    scale_of_each_file = current.scale or Scale()
    for as_stored in (False, True):
        for scale in (current.scale, scale_of_each_file):
            for with_copies in (True, False):
                yield replace(current, scale=scale, as_stored=as_stored), with_copies


def rotated_differently(train: Images, settings: DataSettings) -> bool:
    """Whether it matters that earlier releases applied `data.rotation` last, and not first.

    If so, the fingerprint must differ from theirs, so that their runs are not reused.
    """
    if not settings.rotation:
        return False
    side = settings.resize or settings.size
    is_resized = train.pixels.shape[2:] != (side, side)
    is_warped = bool(settings.train_rotation or settings.scale or settings.shear)
    return settings.standardise is True or is_resized or is_warped
