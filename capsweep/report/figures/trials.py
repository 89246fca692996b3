"""A variant's search, trial by trial."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from capsweep.metrics import MAIN, heading, objective_direction, objective_metric
from capsweep.planning.ranking import as_cost
from capsweep.report.answers import Answer
from capsweep.sample import Sample
from capsweep.search.estimates import FEWEST_TRIALS, Estimates
from capsweep.search.searcher import Search
from capsweep.study.search_settings import FIRST_SEARCH_SEED
from capsweep.study.space import Domain
from capsweep.tables.averaging import variant_of
from capsweep.tables.frames import Row, rows_of
from capsweep.tables.sources import Source, point_of

_FEWEST_FINISHED = 3  # trials, for estimates without any curves


@dataclass(frozen=True)
class PlottedTrial:
    """`value` is the objective at its last epoch, as a mean over the seeds that every trial has.

    A failed trial's `value` and `error` are NaN. `settings` has the searched ones with an effect.
    """

    number: int
    settings: dict[str, Any]
    value: float
    error: float
    params: int | None
    finished: bool
    won: bool


@dataclass(frozen=True)
class SearchHistory:
    """A variant's search, as its runs tell it."""

    objective: str
    space: dict[str, Domain]
    trials: list[PlottedTrial]  # those that have a value and are not running, in order
    failed: list[PlottedTrial]
    own: dict[str, int]  # the directions of a user's metrics
    answer: Answer = field(default_factory=Answer)

    @property
    def direction(self) -> int:
        return objective_direction(self.objective, self.own)

    @property
    def heading(self) -> str:
        return heading(self.objective, self.objective.removeprefix("val_") in self.own)

    @classmethod
    def of(cls, source: Source, variant: str, answer: Answer | None) -> "SearchHistory | None":
        """`None` if the variant has no search, or none of its trials has ended.

        A source without records has no `answer`, and gets what its finished trials can give.
        """
        space = source.domains(variant)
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
                failed.append(_trial(seeds, objective, space, []))
            elif "running" not in statuses and all(run.get(objective) is not None for run in seeds):
                trials.append(_trial(seeds, objective, space, winners))
        if not trials and not failed:
            return None
        history = cls(objective, space, trials, failed, source.directions())
        return replace(history, answer=answer or history._answer_without_curves())

    def _answer_without_curves(self) -> Answer:
        finished = [trial for trial in self.trials if trial.finished]
        picks = [trial.settings for trial in self.trials if trial.won]
        if len(self.trials) < FEWEST_TRIALS or len(finished) < _FEWEST_FINISHED or not picks:
            return Answer()
        search = Search(self.space, epochs=1, budget=len(finished))
        for trial in finished:
            search.restore(trial.settings, 0, [as_cost(self.direction, trial.value)], ended=True)
        tried = {trial.number: trial.settings for trial in self.trials}
        limits = objective_metric(self.objective, self.own).limits
        estimates = Estimates(search, self.space, picks[0], tried, self.direction, limits)
        caveat = "Without state/, the model knows only the finished trials' last epochs."
        return Answer(estimates=estimates, caveat=caveat)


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


def _trial(
    runs: list[Row], objective: str, space: Mapping[str, Domain], winners: list[Row]
) -> PlottedTrial:
    statuses = {run["status"] for run in runs}
    settings = point_of(runs[0], space)
    return PlottedTrial(
        number=_number(runs),
        settings=settings,
        value=math.nan if "failed" in statuses else _mean(runs, objective),
        error=math.nan if "failed" in statuses else _mean(runs, MAIN),
        params=runs[0].get("params"),
        finished=statuses == {"done"},
        won=settings in [point_of(winner, space) for winner in winners],
    )


def _mean(runs: list[Row], metric: str) -> float:
    return Sample.of([run[metric] for run in runs]).mean
