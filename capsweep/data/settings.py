"""The settings under `data`. docs/data.md explains each one."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from capsweep.data.catalog import DATA_SETS, NamedSet, proper_name
from capsweep.data.own.patterns import Pattern
from capsweep.errors import suggestion
from capsweep.fields import (
    Count,
    NonNegative,
    Positive,
    SettingProblem,
    Settings,
    Whole,
    as_list,
    one_rule,
)

READING_SETTINGS = ("label_column", "name_pattern", "skip_unreadable", "white")
# These decide which images a run gets, so trials that differ in one cannot be compared.
SPLIT_SETTINGS = (
    *("name", "path", "root", "stored_size", "rotation", "split_seed", "val_size", "test_size"),
    *("group_by", "train_where", "test_pairs", "tests", "ood", "affine_val"),
    *("folds", "match_on_test", *READING_SETTINGS),
)
_OWN_DEFAULTS = NamedSet("", "", 0, (), 0, size=32, val_size=0.15, shift=2)
_TAKEN_NAMES = ("test", "val", "novel", "ood", "train")
_FIT_THE_AFFINE_CANVAS = ("mnist", "fashion-mnist")


def _count_or_fraction(size: float) -> int | float:
    if size > 1 and size % 1:
        raise ValueError("should be a fraction below 1 or a whole number")
    return size if size < 1 else int(size)


def _without_unset(given: Any) -> Any:
    return {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else given


def _is_a_pattern(text: str) -> str:
    Pattern(text)
    return text


Side = Annotated[Count, Field(le=1024)]
Degrees = Annotated[NonNegative, Field(le=180)]
Fraction = Annotated[NonNegative, Field(le=1)]
Share = Annotated[Positive, AfterValidator(_count_or_fraction), PlainSerializer(_count_or_fraction)]
Where = Annotated[
    dict[str, Annotated[list[Any], Field(min_length=1), BeforeValidator(as_list)]],
    BeforeValidator(lambda given: _without_unset(given or {})),
]


class _Origin(Settings):
    """A named set, a torch data set's import path, or a user's files."""

    name: str | None = None
    path: str | None = None

    @property
    def named(self) -> NamedSet | None:
        return DATA_SETS.get(self.name or "")

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name is None or ":" in name:
            return name
        if (proper := proper_name(name)) is None:
            hint = suggestion(name, DATA_SETS)
            raise ValueError(f"there is no such data set. {hint} For your own files, use path")
        return proper

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if self.name and self.path:
            raise SettingProblem("path", f"cannot go with the name {self.name}; keep one")
        return self


class TestSet(_Origin):
    """Further images to score on. With no name or path, they are the study's own test images."""

    where: Where = {}
    rotation: Degrees = 0
    test_size: Share | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


def _check_names(tests: dict[str, TestSet]) -> dict[str, TestSet]:
    for key, test in tests.items():
        if key in _TAKEN_NAMES or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", key):
            raise ValueError(
                f"{key!r} cannot name a test set: use small letters, digits, - and _, "
                f"and none of {', '.join(_TAKEN_NAMES)}"
            )
        made = test.rotation or (test.named and test.named.generated)
        if made and (official := proper_name(key)) and official != test.name:
            raise ValueError(f"generated images cannot be called {key}; choose another name")
    return tests


def tests_by_name(given: Any) -> Any:
    """A list of named sets stands for those sets under their own names."""
    if isinstance(given, str | list):
        return {proper_name(str(name)) or str(name): name for name in as_list(given)}
    return _without_unset(given or {})


class DataSettings(_Origin):
    """Which images, how they are split, and how they are augmented."""

    root: str | None = None
    label_column: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    name_pattern: Annotated[str, AfterValidator(_is_a_pattern)] | None = None
    skip_unreadable: bool = False
    white: Positive | None = None
    size: Side
    resize: Side | None = None
    stored_size: Side | None = None
    shift: Whole
    rotation: Degrees = 0
    train_rotation: Degrees = 0
    flip: bool = False
    brightness: Annotated[NonNegative, Field(le=10)] = 0
    contrast: Fraction = 0
    scale: Annotated[NonNegative, Field(lt=1)] = 0
    shear: Fraction = 0
    standardise: Annotated[
        bool | Literal["after_crop"], one_rule("should be true, false or after_crop")
    ] = False
    split_seed: Whole = 0
    val_size: Share
    affine_val: bool = False
    test_size: Share | None = None
    train_size: Count | None = None
    redraw: bool = False
    folds: Annotated[Count, Field(ge=2, le=100)] | None = None
    refit: bool = False
    match_on_test: bool = False
    group_by: Annotated[list[str], BeforeValidator(lambda given: as_list(given or []))] = []
    train_where: Where = {}
    pairs: Count = 1000
    test_pairs: Count = 1
    tests: Annotated[
        dict[str, TestSet], BeforeValidator(tests_by_name), AfterValidator(_check_names)
    ] = {}
    ood: TestSet | None = None

    @property
    def paired(self) -> bool:
        return self.named is not None and self.named.paired

    @property
    def stored_side(self) -> int:
        """The size at which a user's pictures are decoded."""
        return self.stored_size or self.resize or self.size

    @property
    def most_images(self) -> int | None:
        """The training images, as far as they are known without loading any."""
        if self.train_size or self.named is None:
            return self.train_size
        return self.named.training_images - self._held_out(self.named)

    @property
    def split_key(self) -> str:
        """Equal for settings that `load_splits` cannot tell apart."""
        deciding = self.model_dump(mode="json", include={*SPLIT_SETTINGS})
        return json.dumps([deciding, self.stored_side if self.own_origins() else None])

    @property
    def folder(self) -> Path:
        """Where named data sets live."""
        root = self.root or os.environ.get("CAPSWEEP_DATA")
        return Path(root).expanduser() if root else platformdirs.user_cache_path("capsweep")

    def own_origins(self) -> list[str]:
        """The paths and import paths of the user's own images."""
        origins = (one for one in (self, self.ood, *self.tests.values()) if one and not one.named)
        return [given for one in origins if (given := one.path or one.name)]

    @model_validator(mode="before")
    @classmethod
    def _take_defaults_from_the_set(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "path" in given and not given["path"] and not given.get("name"):
            raise SettingProblem("path", "it is empty; give your images' folder, or data.name")
        name = given.get("name") or (None if given.get("path") else "digits")
        source = DATA_SETS.get(proper_name(str(name)) or "", _OWN_DEFAULTS)
        size, resize, shift = given.get("size") or source.size, given.get("resize"), source.shift
        if isinstance(size, int | float) and 0 < size < 2**16:
            resize = resize or (round(size * source.zoom) if source.zoom != 1 else None)
            if isinstance(resize, int | float) and resize != size and 0 < resize < 2**16:
                shift = int(abs(resize - size)) // 2
            shift = min(shift, int(size) // 2)
        defaults = {"name": name, "size": source.size, "resize": resize, "shift": shift}
        defaults |= {"val_size": source.val_size, "standardise": source.standardise}
        defaults |= {"group_by": list(source.group_by), "refit": bool(given.get("folds"))}
        return given | {key: value for key, value in defaults.items() if given.get(key) is None}

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if 2 * self.shift > self.size:
            raise SettingProblem("shift", f"should be at most half of data.size ({self.size})")
        if self.label_column and self.name_pattern and "label" in Pattern(self.name_pattern).fields:
            raise SettingProblem("label_column", "cannot go with {label} in data.name_pattern")
        if self.ood and not (self.ood.name or self.ood.path):
            raise SettingProblem("ood", "needs a name or a path")
        if self.affine_val and self.name not in _FIT_THE_AFFINE_CANVAS:
            rule = f"needs the 28×28 images of {' or '.join(_FIT_THE_AFFINE_CANVAS)}"
            raise SettingProblem("affine_val", rule)
        if self.affine_val and "val_affine" in self.tests:
            raise SettingProblem("tests", "val_affine is the name of data.affine_val's images")
        if (source := self.named) is None:
            return self
        if not source.training_images:
            rule = f"that set is for testing only. Train on mnist, with data.tests={self.name}"
            raise SettingProblem("name", rule)
        fewest, held_out = len(source.classes), self._held_out(source)
        left = source.training_images - held_out
        if held_out < fewest or left < fewest:
            most = source.training_images - fewest
            raise SettingProblem("val_size", f"should come to between {fewest} and {most} images")
        if self.train_size and not fewest <= self.train_size <= left:
            raise SettingProblem(
                "train_size",
                f"should lie between {fewest}, one for each class, and {left}, which is what "
                f"{self.name} has left after data.val_size ({held_out})",
            )
        return self

    def _held_out(self, source: NamedSet) -> int:
        return round(self.val_size * (source.training_images if self.val_size < 1 else 1))
