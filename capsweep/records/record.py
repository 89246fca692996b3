"""The record of one run."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from capsweep.formatting import count
from capsweep.metrics import MAJORITY, MATCH_ERROR, without_set
from capsweep.study.schema import Config

Stage = Literal["search", "final", "superseded"]
Status = Literal["running", "done", "pruned", "failed"]
_KEPT = ("elbo", "kl", "reached_target", "kept_epoch", MATCH_ERROR)


def file_name(variant: str) -> str:
    """A readable stand-in for any text, which differs for different texts."""
    readable = re.sub(r"[^a-z0-9]+", "-", variant.lower())[:40].strip("-") or "variant"
    return f"{readable}-{hashlib.sha256(variant.encode()).hexdigest()[:8]}"


def run_key(config: Config, data: str, inputs: str) -> str:
    return hashlib.sha256(f"{config.identity()}/{data}/{inputs}".encode()).hexdigest()[:20]


class RunRecord(BaseModel):
    """One config with one seed.

    A run is `superseded` while it does not apply to the study as that now is, or is a final run
    of a trial that no longer wins. Its id stays, and never passes to other training. A run that
    was cut off stays `running` until it is resumed.
    """

    variant: str
    stage: Stage
    trial: int | None  # of a final run, the trial that won
    seed: int
    config: Config
    chosen: dict[str, Any]  # the values that the search picked
    data: str
    inputs: str = ""  # digests of the user's code, the starting model and the outlier images
    revision: int = 0  # counts the configs that a variant without a search has had
    before: tuple[Stage, Status] | None = None  # of a superseded run
    edition: str = ""  # of a final run: that of its variant when its trial was found to win
    looks: list[str] = []  # the keys of other winners of its row that have seen its test set
    status: Status = "running"
    cause: str = ""
    lasting: bool = False  # the failure would come again
    params: int | None = None
    history: list[dict[str, float]] = []
    scores: dict[str, float] = {}
    tested: dict[str, str] = {}  # the fingerprint of each set that `scores` covers
    measured: dict[str, str] = {}  # and the digest of each of `metrics` that it covers, by name
    validated_by: dict[str, str] = {}  # the digest of each of the user's metrics in `history`
    outdated: list[str] = []  # those of them that the study no longer has, with that code
    environment: dict[str, str] = {}
    started: float = 0
    updated: float = 0
    search_seconds: float = 0  # how long the variant's search had run at the last update
    copy_of: str | None = None  # the run that is reused: its id, after `<study>/` if in another
    notes: list[str] = []  # on a final run's data and protocol
    model_notes: list[str] = []  # on what a user's model defines in vain
    majority_baselines: dict[str, float] = {}  # by set: the error of guessing its commonest class

    @property
    def key(self) -> str:
        """Equal for runs of the same config, data and code."""
        return run_key(self.config, self.data, self.inputs)

    def used(self) -> dict[str, Any]:
        """Those of the search's values that have an effect in this run."""
        return {key: value for key, value in self.chosen.items() if self.config.uses(key)}

    @property
    def of_search(self) -> bool:
        """Whether it is a search's run, superseded or not. Such a run keeps no model."""
        return (self.before[0] if self.before else self.stage) == "search"

    @property
    def group(self) -> str:
        """Shared by the seeds of one config; safe in a file name."""
        place = "" if self.trial is None else f"-trial{self.trial}"
        place += f"-revision{self.revision}" * bool(self.revision)
        return f"{file_name(self.variant)}{place}{'' if self.of_search else '-final'}"

    @property
    def id(self) -> str:
        return f"{self.group}-seed{self.seed}"

    @property
    def label(self) -> str:
        """The `config` column of `runs.csv`."""
        place = f"earlier{self.revision + 1}" if self.trial is None else self.trial
        return self.variant if self.stage == "final" else f"{self.variant}/{place}"

    @property
    def seconds(self) -> float:
        return sum(line["seconds"] for line in self.history)

    @property
    def all_notes(self) -> list[str]:
        notes = [*self.notes, *self.model_notes]
        if self.looks and self.stage == "final":
            looks = count(len(self.looks) + bool(self.scores), "look")
            earlier = count(len(self.looks), f"earlier {'winner' if self.chosen else 'config'}")
            notes.append(f"{looks} at the test set, counting {earlier} of this row")
        return notes

    def supersede(self, cause: str) -> None:
        """A run that was cut off ends for this cause, and keeps its checkpoint."""
        if self.stage != "superseded":
            self.before, self.stage = (self.stage, self.status), "superseded"
            if self.status == "running":
                self.status, self.cause = "pruned", cause

    def reinstate(self) -> None:
        """In format 1 only final runs were superseded, and they have no `before`."""
        if self.stage == "superseded":
            (self.stage, self.status), self.before = self.before or ("final", self.status), None
            if self.status == "running":
                self.cause = ""

    def metrics(self) -> dict[str, float]:
        """The latest of every metric. A refitted run has none from validation."""
        if not self.history:
            return {}
        last = self.history[-1]  # under `train.keep: best`, the kept model's values count
        last = last | {k.removeprefix("kept_"): v for k, v in last.items() if k.startswith("kept_")}
        kept = {key: value for key, value in last.items() if key.startswith("val_") or key in _KEPT}
        for name in self.outdated:
            kept.pop(f"val_{name}", None)
        metrics = {"params": self.params or 0, "seconds": self.seconds, **kept, **self.scores}
        baselines = self.majority_baselines.items()
        return metrics | {name + MAJORITY: e for name, e in baselines if f"{name}_error" in metrics}

    def compare_metrics(self, digests: Mapping[str, str]) -> None:
        """With the user's metrics as they now are. A curve by two functions has no digest."""
        had = self.validated_by
        if not self.history:
            self.validated_by = dict(digests)
        elif self.status == "running" and not self.scores:
            self.validated_by = {n: had[n] if had.get(n) == digests.get(n) else "" for n in had}
            self.validated_by |= dict.fromkeys(digests.keys() - had.keys(), "")
        self.outdated = sorted(n for n, was in self.validated_by.items() if digests.get(n) != was)

    def forget_other_images(self, digests: Mapping[str, str]) -> None:
        """Before these sets are scored: a metric that is not measured again must not stay."""
        for name, digest in digests.items():
            if self.tested.get(name, digest) != digest:
                self.scores = without_set(self.scores, name, self.tested)

    def untested(self, digests: Mapping[str, str]) -> list[str]:
        """The test sets that this run has not been scored on as they now are."""
        known = {"test": digests["test"]} if "test_error" in self.scores else {}  # `data` covers it
        return [name for name, now in digests.items() if (self.tested | known).get(name) != now]


@dataclass(frozen=True)
class TestResults:
    """`predictions` has a Parquet file for each set, and `digests` says which images those were."""

    scores: dict[str, float] = field(default_factory=dict)
    predictions: dict[str, bytes] = field(default_factory=dict, repr=False)
    digests: dict[str, str] = field(default_factory=dict)
