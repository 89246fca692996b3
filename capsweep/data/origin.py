"""The settings that name a set of images, and the types that all of `data` shares."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from capsweep.data.catalog import DATA_SETS, NamedSet, proper_name
from capsweep.errors import suggestion
from capsweep.fields import (
    Mark,
    NonNegative,
    Positive,
    SettingProblem,
    Settings,
    as_list,
)

SPLIT = Mark.LOADING | Mark.SAME_STEP


def _count_or_fraction(size: float) -> int | float:
    if size > 1 and size % 1:
        raise ValueError("should be a fraction below 1 or a whole number")
    return size if size < 1 else int(size)


def without_unset(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {key: value for key, value in given.items() if value is not None}


Degrees = Annotated[NonNegative, Field(le=180)]
Fraction = Annotated[NonNegative, Field(le=1)]
Share = Annotated[Positive, AfterValidator(_count_or_fraction), PlainSerializer(_count_or_fraction)]
Where = Annotated[
    dict[str, Annotated[list[Any], Field(min_length=1), BeforeValidator(as_list)]],
    BeforeValidator(lambda given: without_unset(given or {})),
]


class Origin(Settings):
    """A named set, a torch data set's import path, or a user's files."""

    #: A named set, or a torch `Dataset` as `my_data:make`. A study's default is `digits`.
    name: Annotated[str | None, SPLIT] = None
    #: Your own images, relative to the study file. Give either this or `name`.
    path: Annotated[str | None, SPLIT] = None

    @property
    def named(self) -> NamedSet | None:
        return DATA_SETS.get(self.name or "")

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name is None or ":" in name:
            return name
        proper = proper_name(name)
        if proper is None:
            hint = suggestion(name, DATA_SETS)
            raise ValueError(f"there is no such data set. {hint} For your own files, use path")
        return proper

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if self.name and self.path:
            raise SettingProblem("path", f"cannot go with the name {self.name}; keep one")
        return self
