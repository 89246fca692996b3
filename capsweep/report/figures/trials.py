"""A variant's search, trial by trial, and how much each setting mattered in it."""

import math
from dataclasses import dataclass, field
from typing import Any

from capsweep.formatting import format_value
from capsweep.metrics import MAIN, heading, objective_direction
from capsweep.planning.ranking import as_cost
from capsweep.sample import Sample
from capsweep.search.importances import importances
from capsweep.study.schema import FIRST_SEARCH_SEED
from capsweep.tables.averaging import variant_of
from capsweep.tables.frames import Row, rows_of
from capsweep.tables.sources import Source

FEWEST_FOR_IMPORTANCES = 6


@dataclass(frozen=True)
class PlottedTrial:
    """`value` is the objective, as a mean over the seeds that every trial has.

    A failed trial's `value` and `error` are NaN.
    """

    number: int
    settings: dict[str, Any]
    value: float
    error: float
    params: int | None
    epochs: int
    finished: bool
    won: bool


@dataclass(frozen=True)
class SearchHistory:
    """A variant's search, as its runs tell it."""

    objective: str
    space: dict[str, dict[str, Any]]
    trials: list[PlottedTrial]  # those that ended with a value, in order
    failed: list[PlottedTrial] = field(default_factory=list)
    own: dict[str, int] = field(default_factory=dict)  # the directions of a user's metrics

    @property
    def direction(self) -> int:
        return objective_direction(self.objective, self.own)

    @property
    def heading(self) -> str:
        return heading(self.objective, self.objective.removeprefix("val_") in self.own)

    @classmethod
    def of(cls, source: Source, variant: str) -> "SearchHistory | None":
        """`None` if the variant has no search, or none of its trials has ended."""
        space = source.space(variant)
        if not space:
            return None
        runs = source.runs
        objective = source.variants[variant]["search.objective"][0]
        winners = rows_of(runs[(runs.stage == "final") & (runs.config == variant)].head(1))
        trials = []
        failed = []
        for seeds in _runs_by_trial(source, variant):
            statuses = {run["status"] for run in seeds}
            if "failed" in statuses:
                failed.append(_trial(seeds, objective, list(space), []))
            elif "running" not in statuses and all(run.get(objective) is not None for run in seeds):
                trials.append(_trial(seeds, objective, list(space), winners))
        if not trials and not failed:
            return None
        return cls(objective, space, trials, failed, source.directions())

    def is_logarithmic(self, key: str) -> bool:
        return bool(self.space[key].get("log"))

    def importances(self) -> dict[str, float]:
        """Each setting's share of the importance, the largest first."""
        points = []
        for trial in sorted(self.trials, key=self._rank) + self.failed:
            point = {}
            for key, value in trial.settings.items():
                if value is not None:
                    point[key] = self._as_listed(key, value)
            points.append(point)
        return importances(self.space, points)

    def _rank(self, trial: PlottedTrial) -> tuple[int, int, float]:
        """Finished trials by their objective; then pruned ones, those that lasted longest first."""
        cost = as_cost(self.direction, trial.value)
        if trial.finished:
            return 0, 0, cost
        return 1, -trial.epochs, cost

    def _as_listed(self, key: str, value: Any) -> Any:
        """A listed value's text, even if a column of runs has made a float of a whole number."""
        listed = self.space[key].get("values")
        if not listed:
            return value
        if value in listed:
            value = listed[listed.index(value)]
        return format_value(value)


def _runs_by_trial(source: Source, variant: str) -> list[list[Row]]:
    """Each trial's runs, in order, without the further seeds that only finalists get."""
    settings = source.variants[variant]
    folds = settings.get("data.folds") or 1
    seeds = settings.get("search.seeds", 1) * folds
    runs = source.runs
    runs = runs[(runs.stage == "search") & (runs.seed < FIRST_SEARCH_SEED + seeds)]
    by_trial: dict[str, list[Row]] = {}
    for run in rows_of(runs[runs.config.map(variant_of) == variant]):
        by_trial.setdefault(run["config"], []).append(run)
    return sorted(by_trial.values(), key=_number)


def _number(runs: list[Row]) -> int:
    return int(runs[0]["config"].rpartition("/")[2])


def _trial(runs: list[Row], objective: str, keys: list[str], winners: list[Row]) -> PlottedTrial:
    statuses = {run["status"] for run in runs}
    settings = _settings(runs[0], keys)
    winning_settings = [_settings(winner, keys) for winner in winners]
    return PlottedTrial(
        number=_number(runs),
        settings=settings,
        value=math.nan if "failed" in statuses else _mean(runs, objective),
        error=math.nan if "failed" in statuses else _mean(runs, MAIN),
        params=runs[0].get("params"),
        epochs=runs[0].get("epochs") or 0,
        finished=statuses == {"done"},
        won=settings in winning_settings,
    )


def _settings(run: Row, keys: list[str]) -> dict[str, Any]:
    return {key: run.get(key) for key in keys}


def _mean(runs: list[Row], metric: str) -> float:
    return Sample.of([run[metric] for run in runs]).mean
