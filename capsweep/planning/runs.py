"""The facts that training makes: a run, and its scores on test sets."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from capsweep.metrics import MAIN, MATCH_ERROR, TIE_BREAK
from capsweep.study import corrections
from capsweep.study.schema import Config

History = Sequence[Mapping[str, float]]
Status = Literal["running", "done", "pruned", "failed"]  # of a run or a trial, as a row sees it

_FROM_THE_LAST_EPOCH = ("elbo", "kl", "reached_target", "kept_epoch", MATCH_ERROR)


def run_key(config: Config, data: str, inputs: str) -> str:
    """Of a config, the fingerprint of its images, and `RowSpec.inputs`."""
    return hashlib.sha256(f"{config.identity()}/{data}/{inputs}".encode()).hexdigest()[:20]


class Address(NamedTuple):
    """Runs at one address can stand for each other. A search's run never stands for a final one."""

    key: str
    seed: int
    final: bool


class Place(NamedTuple):
    """Where in a study a run is used. A place is never given to another config."""

    row: str
    trial: int | None  # of a final run, the trial that won
    revision: int  # counts the row's groups of final runs for that trial
    final: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """One config, trained with one seed. Its history grows until it ends, and never after.

    It belongs to no row: rows point to it. A pruned trial's run is one that nobody asks to go on.
    `key` covers what is known before training. `read` and `corrections` cover the rest.
    """

    name: str  # of its files
    key: str
    place: Place  # the first that asked for it
    chosen: dict[str, Any]  # the values that the search there had picked
    config: Config
    data: str  # the fingerprint of its images
    read: dict[str, str] = field(default_factory=dict)  # digests of the user's files, by name
    corrections: list[str] = field(default_factory=list)  # those that its release had
    metric_digests: dict[str, str] = field(default_factory=dict)  # of `metrics`, in `history`
    source: str | None = None  # `<study>/<name>`, if it is a copy from another study
    status: Literal["running", "done", "failed"] = "running"
    cause: str = ""
    diverged: bool = False  # it failed, and would fail again
    params: int | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on its protocol
    model_notes: list[str] = field(default_factory=list)  # on what a user's model defines in vain
    started: float = 0
    updated: float = 0

    @property
    def seed(self) -> int:
        return self.place.seed

    @property
    def address(self) -> Address:
        return Address(self.key, self.place.seed, self.place.final)

    @cached_property
    def lacks_a_correction(self) -> bool:
        """Whether capsweep has since changed the arithmetic that gave its numbers."""
        return not set(corrections.applying(self.config)) <= set(self.corrections)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return training_metrics(self.history, self.params)


@dataclass(frozen=True, kw_only=True)
class Score:
    """A finished model's results on one test set. Other images or metrics make another score."""

    run: str
    finished: float  # the run's `updated`, which tells it from a lost model of the same name
    test_set: str
    images: str  # the digest of the set's images and labels
    attributes: str  # and of the other columns that the predictions show
    metric_digests: dict[str, str]
    values: dict[str, float]  # those on the main test set include the model's own, such as FLOPs
    predictions: dict[str, str]  # the checksum of each file, by its name
    made: float


def best_line(history: History) -> Mapping[str, float]:
    """The first epoch with the lowest validation error and, among those, the lowest loss."""
    return min(history, key=lambda line: (line[MAIN], line[TIE_BREAK]))


def training_metrics(history: History, params: int | None) -> dict[str, float]:
    """As of the last epoch. A refitted run has none from validation."""
    if not history:
        return {}
    last = dict(history[-1])
    for key, value in history[-1].items():
        if key.startswith("kept_"):  # under `train.keep: best`, the kept model's values count
            last[key.removeprefix("kept_")] = value
    metrics = {"params": params or 0, "seconds": sum(line["seconds"] for line in history)}
    for key, value in last.items():
        if key.startswith("val_") or key in _FROM_THE_LAST_EPOCH:
            metrics[key] = value
    return metrics
