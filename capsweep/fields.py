"""The base class and field types of every group of settings."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)


class Settings(BaseModel):
    """Immutable; refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class SettingProblem(ValueError):
    """For a check of several settings together, to say which of them should change."""

    def __init__(self, name: str, rule: str) -> None:
        super().__init__(rule)
        self.name = name


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def as_list(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def one_rule(rule: str) -> WrapValidator:
    """For a union, whose members would each complain in their own words."""

    def checked(given: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(given)
        except ValidationError:
            raise ValueError(rule) from None

    return WrapValidator(checked)


_NUMBER = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(gt=0, lt=2**31), _NUMBER]
Whole = Annotated[int, Field(ge=0, lt=2**32), _NUMBER]
Positive = Annotated[float, Field(gt=0), _NUMBER]
NonNegative = Annotated[float, Field(ge=0), _NUMBER]
