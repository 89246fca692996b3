"""What a study says about how to read a user's files."""

from dataclasses import dataclass
from typing import Literal

from capsweep.data.scale import Scale
from capsweep.data.settings import DataSettings
from capsweep.data.sizes import Fit


@dataclass(frozen=True)
class Reading:
    """The options for reading one set of a user's files. Without a `scale`, it is measured.

    `use` says what the set is for. A further test set uses the column and the pattern only where
    they fit it, and out-of-distribution images need no labels.
    """

    label_column: str | None = None
    name_pattern: str | None = None
    skip_unreadable: bool = False
    scale: Scale | None = None
    fit: Fit = "pad"
    use: Literal["train", "test", "ood"] = "train"
    # Guess where a set is ambiguous, and do not refuse it. Only `records/as_stored.py` sets it.
    as_stored: bool = False

    @classmethod
    def of(cls, settings: DataSettings) -> "Reading":
        scale = Scale.given(settings.white) if settings.white else None
        labels = (settings.label_column, settings.name_pattern)
        return cls(*labels, settings.skip_unreadable, scale, settings.fit)


USUAL = Reading()
