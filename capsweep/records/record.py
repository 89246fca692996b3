"""A run as one row sees it. Tables, the report and MLflow are made from these records."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from capsweep.files import file_name
from capsweep.metrics import MAJORITY
from capsweep.planning.runs import Place, Status, training_metrics
from capsweep.planning.usage import Stage
from capsweep.study.schema import Config


def group_id(place: Place) -> str:
    """Shared by the seeds of one config; safe in a file name."""
    parts = [file_name(place.row)]
    if place.trial is not None:
        parts.append(f"trial{place.trial}")
    if place.revision:
        parts.append(f"revision{place.revision}")
    if place.final:
        parts.append("final")
    return "-".join(parts)


def place_id(place: Place) -> str:
    return f"{group_id(place)}-seed{place.seed}"


class RunRecord(BaseModel):
    """It is worked out from the plan by `view.py`, and is never stored.

    A run that was cut off is `running` until it is resumed.
    """

    variant: str
    stage: Stage
    trial: int | None  # of a final run, the trial that won
    revision: int = 0
    seed: int
    was_final: bool = True  # of a superseded run
    run: str = ""  # the name of its files
    config: Config
    chosen: dict[str, Any]  # the values that the search picked
    data: str
    status: Status = "running"
    cause: str = ""
    params: int | None = None
    history: list[dict[str, float]] = []
    scores: dict[str, float] = {}
    outdated: list[str] = []  # the user's metrics in `history` that have been edited or dropped
    environment: dict[str, str] = {}
    started: float = 0
    updated: float = 0
    copy_of: str | None = None  # where the run was first used, after `<study>/` if in another
    notes: list[str] = []  # what a reader must know before believing a final run's numbers
    majority_baselines: dict[str, float] = {}  # by set: the error of guessing its commonest class

    def used(self) -> dict[str, Any]:
        """Those of the search's values that have an effect in this run."""
        return {key: value for key, value in self.chosen.items() if self.config.uses(key)}

    @property
    def of_search(self) -> bool:
        """Whether it is a search's run, superseded or not. Such a run keeps no model."""
        if self.stage == "superseded":
            return not self.was_final
        return self.stage == "search"

    @property
    def place(self) -> Place:
        return Place(self.variant, self.trial, self.revision, not self.of_search, self.seed)

    @property
    def group(self) -> str:
        return group_id(self.place)

    @property
    def id(self) -> str:
        return place_id(self.place)

    @property
    def label(self) -> str:
        """The `config` column of `runs.csv`."""
        if self.stage == "final":
            return self.variant
        if self.trial is None:
            return f"{self.variant}/earlier{self.revision + 1}"
        return f"{self.variant}/{self.trial}"

    @property
    def seconds(self) -> float:
        return sum(line["seconds"] for line in self.history)

    def metrics(self) -> dict[str, float]:
        """The latest of every metric."""
        if not self.history:
            return {}
        metrics = training_metrics(self.history, self.params)
        for name in self.outdated:
            metrics.pop(f"val_{name}", None)
        metrics |= self.scores
        for name, error in self.majority_baselines.items():
            if f"{name}_error" in metrics:
                metrics[name + MAJORITY] = error
        return metrics


@dataclass(frozen=True)
class TestResults:
    """`predictions` has a Parquet file for each set, and `digests` says which images those were."""

    scores: dict[str, float] = field(default_factory=dict)
    predictions: dict[str, bytes] = field(default_factory=dict, repr=False)
    digests: dict[str, str] = field(default_factory=dict)
