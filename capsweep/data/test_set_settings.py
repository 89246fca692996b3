"""The settings under `data.tests` and `data.ood`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from capsweep.data.catalog import proper_name
from capsweep.data.origin import Degrees, Fraction, Origin, Share, Where, without_unset
from capsweep.fields import (
    Count,
    NonNegative,
    Positive,
    SettingProblem,
    as_list,
)

_TAKEN_NAMES = ("test", "val", "novel", "ood", "train")
_PGD_STEPS = 10


class TestSet(Origin):
    """Further images to score on. With no name or path, they are the study's own test images."""

    where: Where = {}  #: Keep only the images with these attribute values, as in `{label: 7}`.
    rotation: Degrees = 0  #: Turn each image by its own angle, of up to this many degrees.
    test_size: Share | None = None  #: Use only this many of the images, or this fraction.
    #: Enlarge each image by this factor, about its centre. Below 1 it shrinks.
    scale: Annotated[Positive, Field(ge=0.1, le=10)] | None = None
    #: Move each row sideways by this much of its distance from the centre.
    shear: Annotated[NonNegative, Field(le=2)] | None = None
    occlusion: Fraction | None = None  #: Cover this share of each image with a black box.
    noise: Fraction | None = None  #: Add Gaussian noise of this deviation, where white is 1.
    attack: Literal["fgsm", "pgd"] | None = None  #: Attack each model with its own gradient.
    epsilon: Fraction | None = None  #: The most that the attack changes a pixel, where white is 1.
    steps: Annotated[Count, Field(le=1000)] | None = None  #: The steps of `pgd`; by default 10.

    @property
    def strengths(self) -> dict[str, float]:
        """The strength of each corruption and attack that is asked for, by its name."""
        strengths = {}
        for name in ("scale", "shear", "occlusion", "noise"):
            if getattr(self, name) is not None:
                strengths[name] = getattr(self, name)
        if self.attack:
            strengths[self.attack] = self.epsilon
        return strengths

    @property
    def attack_steps(self) -> int:
        return 1 if self.attack == "fgsm" else self.steps or _PGD_STEPS

    @property
    def attack_key(self) -> str:
        """What the attack adds to the images' digest, since it is made only when scoring."""
        return f"/{self.attack}/{self.epsilon}/{self.attack_steps}" if self.attack else ""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_a_whole_attack(self) -> Self:
        if self.attack and self.epsilon is None:
            raise SettingProblem("epsilon", "an attack needs it, such as 0.03 for 8 of 255")
        if self.epsilon is not None and not self.attack:
            raise SettingProblem("epsilon", "needs attack: fgsm or pgd beside it")
        if self.steps and self.attack != "pgd":
            raise SettingProblem("steps", "needs attack: pgd beside it")
        return self


def _check_names(tests: dict[str, TestSet]) -> dict[str, TestSet]:
    for key, test in tests.items():
        if key in _TAKEN_NAMES or not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", key):
            raise ValueError(
                f"{key!r} cannot name a test set: use small letters, digits, - and _, "
                f"and none of {', '.join(_TAKEN_NAMES)}"
            )
        made = test.rotation or (test.named and test.named.generated)
        official = proper_name(key)
        if official and (test.strengths or (made and official != test.name)):
            raise ValueError(f"generated images cannot be called {key}; choose another name")
    return tests


def tests_by_name(given: Any) -> Any:
    """A list of named sets stands for those sets under their own names."""
    if isinstance(given, str | list):
        return {proper_name(str(name)) or str(name): name for name in as_list(given)}
    return without_unset(given or {})


Tests = Annotated[dict[str, TestSet], BeforeValidator(tests_by_name), AfterValidator(_check_names)]
