"""What a study says about how to read a user's files."""

from dataclasses import dataclass
from typing import Literal

from capsweep.data.scale import Scale
from capsweep.data.settings import DataSettings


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
    use: Literal["train", "test", "ood"] = "train"
    # Guess where a set is ambiguous, and do not refuse it. Only `records/migrate.py` sets it.
    as_stored: bool = False

    @classmethod
    def of(cls, settings: DataSettings) -> "Reading":
        scale = Scale.given(settings.white) if settings.white else None
        return cls(settings.label_column, settings.name_pattern, settings.skip_unreadable, scale)


USUAL = Reading()
