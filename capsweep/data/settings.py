"""The settings under `data`."""

import os
from pathlib import Path
from typing import Annotated, Any, cast

import platformdirs
from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator

from capsweep.data.catalog import DATA_SETS, NamedSet
from capsweep.errors import suggestion
from capsweep.fields import Count, Positive, Settings, Whole


class DataSettings(Settings):
    """Which images, how they are split, and how they are augmented."""

    name: str = "digits"
    root: str | None = None
    size: Annotated[Count, Field(le=1024)]
    shift: Whole
    split_seed: Whole = 0
    val_size: Positive  # given as a count or a fraction, kept as a count
    train_size: Count | None = None

    @property
    def source(self) -> NamedSet:
        return DATA_SETS[self.name]

    @property
    def images(self) -> int:
        """The number of training images."""
        return self.train_size or self.source.training_images - int(self.val_size)

    @property
    def split_key(self) -> str:
        """Equal for settings that `load_splits` cannot tell apart."""
        return f"{self.name}/{self.val_size:.0f}/{self.split_seed}/{self.root}"

    @property
    def folder(self) -> Path:
        """Where named data sets live."""
        root = self.root or os.environ.get("CAPSWEEP_DATA")
        return Path(root).expanduser() if root else platformdirs.user_cache_path("capsweep")

    @model_validator(mode="before")
    @classmethod
    def _take_defaults_from_the_set(cls, given: dict[str, Any]) -> dict[str, Any]:
        source = DATA_SETS.get(str(given.get("name")), DATA_SETS["digits"])
        defaults = {"size": source.size, "shift": source.shift, "val_size": source.val_size}
        return given | {key: value for key, value in defaults.items() if given.get(key) is None}

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in DATA_SETS:
            raise ValueError(f"there is no such data set. {suggestion(name, DATA_SETS)}")
        return name

    @field_validator("shift")
    @classmethod
    def _keeps_the_image_in_view(cls, shift: int, info: ValidationInfo) -> int:
        if "size" in info.data and 2 * shift > info.data["size"]:
            raise ValueError(f"should be at most half of data.size ({info.data['size']})")
        return shift

    @field_validator("val_size")
    @classmethod
    def _to_count(cls, size: float, info: ValidationInfo) -> float:
        if (source := DATA_SETS.get(info.data.get("name", ""))) is None:
            return size
        count = round(size * source.training_images) if size < 1 else size
        fewest = len(source.classes)
        if count % 1 or not fewest <= count <= source.training_images - fewest:
            raise ValueError(
                f"should be a fraction below 1 or a whole number, and come to between {fewest} "
                f"and {source.training_images - fewest} images"
            )
        return int(count)

    @field_serializer("val_size")
    def _as_count(self, size: float) -> int:
        return int(size)

    @field_validator("train_size")
    @classmethod
    def _is_available(cls, size: int | None, info: ValidationInfo) -> int | None:
        if size is None or not {"name", "val_size"} <= info.data.keys():
            return size
        source, held_out = DATA_SETS[info.data["name"]], cast(int, info.data["val_size"])
        if not len(source.classes) <= size <= source.training_images - held_out:
            raise ValueError(
                f"should lie between {len(source.classes)}, one for each class, and "
                f"{source.training_images - held_out}, which is what {info.data['name']} has "
                f"left after data.val_size ({held_out})"
            )
        return size
