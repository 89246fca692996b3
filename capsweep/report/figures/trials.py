"""A variant's search, trial by trial, and how much each setting mattered in it."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from capsweep.formatting import format_value
from capsweep.metrics import MAIN, heading, objective_direction
from capsweep.search.ranking import as_cost
from capsweep.study.schema import FIRST_SEARCH_SEED
from capsweep.tables.averaging import variant_of
from capsweep.tables.frames import Row, rows_of
from capsweep.tables.sources import Source

FEWEST_FOR_IMPORTANCES = 6


@dataclass(frozen=True)
class Trial:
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
class Search:
    objective: str
    space: dict[str, dict[str, Any]]
    trials: list[Trial]  # those that ended with a figure, in order
    failed: list[Trial] = field(default_factory=list)
    own: dict[str, int] = field(default_factory=dict)  # the directions of a user's metrics

    @property
    def direction(self) -> int:
        return objective_direction(self.objective, self.own)

    @property
    def heading(self) -> str:
        return heading(self.objective, self.objective.removeprefix("val_") in self.own)

    @classmethod
    def of(cls, source: Source, variant: str) -> "Search | None":
        if not (space := source.space(variant)):
            return None
        keys, runs = source.variants[variant], source.runs
        objective = keys["search.objective"][0]
        winners = rows_of(runs[(runs.stage == "final") & (runs.config == variant)].head(1))
        each = keys.get("search.seeds", 1) * (keys.get("data.folds") or 1)
        own = runs[(runs.stage == "search") & (runs.seed < FIRST_SEARCH_SEED + each)]
        groups: dict[str, list[Row]] = {}
        for run in rows_of(own[own.config.map(variant_of) == variant]):
            groups.setdefault(run["config"], []).append(run)
        trials, failed = [], []
        for group in sorted(groups.values(), key=_number):
            if any(run["status"] == "failed" for run in group):
                failed.append(_trial(group, objective, list(space), []))
            elif all(
                run["status"] != "running" and run.get(objective) is not None for run in group
            ):
                trials.append(_trial(group, objective, list(space), winners))
        return (
            cls(objective, space, trials, failed, source.directions()) if trials or failed else None
        )

    def is_logarithmic(self, key: str) -> bool:
        return bool(self.space[key].get("log"))

    def importances(self) -> dict[str, float]:
        from capsweep.search.importances import importances

        ranked = sorted(
            self.trials,
            key=lambda t: (
                not t.finished,
                -t.epochs * (not t.finished),
                as_cost(self.direction, t.value),
            ),
        )
        ranked += self.failed
        known = ({k: v for k, v in trial.settings.items() if v is not None} for trial in ranked)
        points = [{key: self._as_listed(key, v) for key, v in one.items()} for one in known]
        return importances(self.space, points)

    def _as_listed(self, key: str, value: Any) -> Any:
        """A column of runs may have made a float of a listed whole number."""
        listed = self.space[key].get("values")
        return (
            format_value(next((one for one in listed if one == value), value)) if listed else value
        )


def _number(runs: list[Row]) -> int:
    return int(runs[0]["config"].rpartition("/")[2])


def _trial(runs: list[Row], objective: str, keys: list[str], winners: list[Row]) -> Trial:
    failed = any(run["status"] == "failed" for run in runs)
    settings = {key: runs[0].get(key) for key in keys}
    return Trial(
        _number(runs),
        settings,
        math.nan if failed else fmean(run[objective] for run in runs),
        math.nan if failed else fmean(run[MAIN] for run in runs),
        runs[0].get("params"),
        runs[0].get("epochs") or 0,
        all(run["status"] == "done" for run in runs),
        any(settings == {key: winner.get(key) for key in keys} for winner in winners),
    )
