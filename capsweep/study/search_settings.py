"""The settings under `search`, and the seeds that they give to trials."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from capsweep.fields import (
    Count,
    Positive,
    SettingProblem,
    Settings,
    Whole,
    as_list,
)
from capsweep.metrics import (
    MAIN,
    OBJECTIVES,
    objective_direction,
    own_directions,
)

Objective = Literal[OBJECTIVES] | str  # type: ignore[valid-type]
Objectives = Annotated[list[Objective], Field(min_length=1), BeforeValidator(as_list)]
MOST_SEEDS = 10_000
FIRST_SEARCH_SEED = 1_000_000
KNOWN_AT_THE_END = ("params", "seconds")  # the objectives that have no curve
_DEFAULT_BUDGET = 15  # in whole trials, under `curves`
_DEFAULT_TRIALS = 24  # under the other samplers


class SearchSettings(Settings):
    """Everything under `search` but its space."""

    #: Training for each row's search, finalists included, in whole runs. Under `curves`, the
    #: default is enough to finish `trials` trials, or else 15.
    budget: Positive | None = None
    #: The most configs in each row. Without a `budget`, the default is 24 for `tpe` and `random`.
    trials: Count | None = None
    #: `curves` models every epoch, and pauses and resumes trials. It needs one objective, other
    #: than `params` or `seconds`; the default is otherwise `tpe`.
    sampler: Literal["curves", "tpe", "random", "grid"] = "curves"
    #: The metric to optimise, or a list of them. The first picks the winner. One of your own
    #: `metrics` is `val_NAME`.
    objective: Objectives = [MAIN]
    #: `asha` pauses or stops weak trials early.
    pruner: Annotated[Literal["asha", "none"], BeforeValidator(lambda v: v or "none")] = "asha"
    seeds: Annotated[Count, Field(le=MOST_SEEDS)] = 1  #: How many seeds each trial averages.
    finalists: Whole = 3  #: How many of the best trials get more seeds. With 0 or 1, the best wins.
    finalist_seeds: Annotated[Whole, Field(le=MOST_SEEDS)] = 2  #: More seeds for each finalist.
    sampler_seed: Whole = 0  #: The seed of the sampler.
    max_hours: Positive | None = None  #: A time limit on the trials, added up over restarts.
    max_params: Count | None = None  #: A larger config is not trained, and costs no trial.
    folds: Count = Field(default=1, exclude=True)  # `data.folds`, which is not set here
    directions: dict[str, int] = Field(default={}, exclude=True)  # as `metrics` states them

    @classmethod
    def stored(cls, tree: Mapping[str, Any]) -> "SearchSettings":
        """Read them back from the result of `Variant.to_tree`."""
        given = {key: value for key, value in tree["search"].items() if key in cls.model_fields}
        folds = tree.get("data", {}).get("folds") or 1
        return cls(**given, folds=folds, directions=own_directions(tree.get("metrics", [])))

    @model_validator(mode="before")
    @classmethod
    def _has_a_sampler_for_its_objectives(cls, given: Any) -> Any:
        objectives = as_list(given.get("objective", MAIN))
        if len(objectives) <= 1 and not any(name in objectives for name in KNOWN_AT_THE_END):
            return given
        if given.get("sampler") == "curves":
            rule = "it needs one search.objective, other than params or seconds; use tpe"
            raise SettingProblem("sampler", rule)
        return {"sampler": "tpe"} | given

    @model_serializer(mode="wrap")
    def _as_in_a_study(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A limit that follows from the other is left out, so that raising that one is enough."""
        tree = dump(self) | {"trials": self.most_trials}
        if self.trials is None:
            tree["budget"] = self.whole_runs
        if tree["budget"] is None:
            del tree["budget"]
        return tree

    @property
    def by_curves(self) -> bool:
        return self.sampler == "curves"

    @property
    def most_trials(self) -> int | None:
        """`trials`, or its default."""
        if self.trials is None and self.budget is None and not self.by_curves:
            return _DEFAULT_TRIALS
        return self.trials

    @property
    def whole_runs(self) -> float | None:
        """`budget`, or its default."""
        if self.budget is None and self.by_curves:
            return float((self.trials or _DEFAULT_BUDGET) * len(self.trial_seeds))
        return self.budget

    def is_out_of_time(self, seconds: float) -> bool:
        return seconds > 3600 * (self.max_hours or math.inf)

    def direction(self, metric: str) -> int:
        return objective_direction(metric, self.directions)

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

    def seeds_of_round(self, number: int) -> range:
        """Under `curves`, a trial gets more seeds in rounds. Round 0 has `trial_seeds`."""
        size = len(self.trial_seeds)
        return range(FIRST_SEARCH_SEED + number * size, FIRST_SEARCH_SEED + (number + 1) * size)

    @property
    def more_rounds(self) -> int:
        """As many as `finalist_seeds` can fill."""
        return self.finalist_seeds // self.seeds

    def finalist_runs(self, trials: float) -> int:
        """The most that the finalists among so many trials can add."""
        finalists = int(min(self.finalists, trials))
        more_seeds = len(self.all_seeds) - len(self.trial_seeds)
        return finalists * more_seeds if finalists > 1 else 0
