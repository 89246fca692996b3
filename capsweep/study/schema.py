"""The sections of a study file, and a config."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from capsweep.data.settings import DataSettings
from capsweep.fields import Count, NonNegative, Positive, Settings, Whole, as_list
from capsweep.study.resources import Resources as Resources

Objective = Literal[
    "val_error",
    "val_loss",
    "val_ece",
    "val_auroc",
    "val_exact_error",
    "val_affine_error",
    "elbo",
    "val_elbo",
    "params",
    "seconds",
]
MAXIMISED = ("val_auroc", "elbo", "val_elbo")
MOST_SEEDS = 10_000
FIRST_SEARCH_SEED = 1_000_000


class TrainSettings(Settings):
    """The loss is the mean cross-entropy plus beta · KL / (training images)."""

    recipe: Literal["paper", "ours"] | None = None
    epochs: Count = 30
    batch_size: Annotated[Count, Field(ge=2)] = 128
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Positive = 1e-2
    weight_decay: NonNegative = 0.0
    label_smoothing: Annotated[NonNegative, Field(lt=1)] = 0.0
    mixup: Annotated[NonNegative, Field(le=100)] = 0.0
    class_weights: Literal["balanced"] | list[NonNegative] | None = None
    beta: NonNegative = 1.0
    beta_schedule: Literal["constant", "linear", "cyclical"] = "constant"
    beta_ramp: Annotated[Positive, Field(le=1)] = 0.5
    warmup_steps: Whole = 100
    schedule: Literal["cosine", "constant"] = "cosine"
    target_error: Annotated[NonNegative, Field(lt=100)] | None = None
    check_every: Count | None = None
    keep: Literal["last", "best"] = "last"
    patience: Count | None = None
    init_from: Annotated[str, Field(min_length=1)] | None = None
    decoys: Annotated[NonNegative, Field(le=1)] = 0.0
    eval_samples: Annotated[Whole, Field(le=10_000)] = 0

    @field_validator("class_weights", mode="wrap")
    @classmethod
    def _are_weights(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            if (weights := check(value)) is None or any(weights):
                return weights
        raise ValueError("should be balanced, or a number from 0 for each class, not all of them 0")


class SearchSettings(Settings):
    """Everything under `search` but its space."""

    trials: Count = 24
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    objective: Annotated[list[Objective], Field(min_length=1), BeforeValidator(as_list)] = [
        "val_error"
    ]
    pruner: Annotated[Literal["asha", "none"], BeforeValidator(lambda v: v or "none")] = "asha"
    seeds: Annotated[Count, Field(le=MOST_SEEDS)] = 1
    finalists: Whole = 3
    finalist_seeds: Annotated[Whole, Field(le=MOST_SEEDS)] = 2
    sampler_seed: Whole = 0
    max_hours: Positive | None = None
    max_params: Count | None = None
    folds: Count = Field(1, exclude=True)  # `data.folds`, which is not set here

    @classmethod
    def stored(cls, tree: Mapping[str, Any]) -> "SearchSettings":
        """Those of a variant, from its settings as a study file would give them."""
        given = {key: value for key, value in tree["search"].items() if key != "space"}
        return cls(**given, folds=tree.get("data", {}).get("folds") or 1)

    @field_validator("objective", mode="wrap")
    @classmethod
    def _has_no_repeats(cls, value: Any, check: ValidatorFunctionWrapHandler) -> list[str]:
        if any(str(name).startswith("test") for name in as_list(value)):
            raise ValueError("the test set never chooses anything; use val_error")
        objectives = check(value)
        if len(set(objectives)) < len(objectives):
            raise ValueError("should name each objective once")
        return objectives

    @property
    def trial_seeds(self) -> range:
        """A seed for each of a trial's runs. With folds, they take the folds in turn."""
        return range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + self.seeds * self.folds)

    @property
    def all_seeds(self) -> range:
        """A finalist's seeds: a trial's, and some more."""
        runs = (self.seeds + self.finalist_seeds) * self.folds
        return range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + runs)


class Config(Settings):
    """One complete set of settings. `model` holds its name and every one of its settings."""

    data: DataSettings
    model: dict[str, Any]
    train: TrainSettings

    @property
    def model_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.items() if key != "name"}

    def flat(self) -> dict[str, Any]:
        """The settings by dotted name, without those that leave the trained model as it is."""
        tree = self.model_dump(mode="json", exclude={"data": {"root", "tests"}})
        return {key: value for key, value in flatten(tree).items() if value != {}}

    def step_shape(self) -> str:
        """Equal for configs whose steps differ in the values of their tensors alone."""
        data = self.data.model_dump(include={"size", "resize", "shift", "rotation", "standardise"})
        model = {
            key: value for key, value in self.model.items() if not _is_a_value(key, self.model)
        }
        drawn = ("train_rotation", "scale", "shear", "flip", "contrast", "brightness")
        data |= {name: bool(getattr(self.data, name)) for name in drawn}
        fixed = {"batch_size", "decoys", "optimizer", "weight_decay", "label_smoothing"}
        train = self.train.model_dump(include=fixed)
        train |= {name: bool(getattr(self.train, name)) for name in ("mixup", "class_weights")}
        return repr((data, model, train))

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.flat(), sort_keys=True).encode()).hexdigest()[:16]


def _is_a_value(key: str, model: Mapping[str, Any]) -> bool:
    return model["name"] == "uncertain" and key.endswith(("concentration", "prior_deviation"))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings, as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def look_up(flat: Mapping[str, Any], key: str) -> Any:
    """A setting, or an item of one as in `model.widths.2`; `None` if there is none."""
    name, _, index = key.rpartition(".")
    if index.isdecimal() and isinstance(items := flat.get(name), list):
        return items[int(index)] if int(index) < len(items) else None
    return flat.get(key)
