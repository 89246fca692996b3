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
from capsweep.study.folds import row_of
from capsweep.study.search_settings import FIRST_SEARCH_SEED
from capsweep.study.space import Domain
from capsweep.tables.frames import Row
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
    results: Sample  # the objective in those seeds and in any further ones that finished
    epochs: int
    cause: str  # of its failure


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
    def winner(self) -> PlottedTrial | None:
        return next((trial for trial in self.trials if trial.won), None)

    @property
    def heading(self) -> str:
        return heading(self.objective, self.objective.removeprefix("val_") in self.own)

    @classmethod
    def of(cls, source: Source, variant: str, answer: Answer | None) -> "SearchHistory | None":
        """`None` if the variant has no search, or none of its trials has ended.

        A source without records has no `answer`, and gets what its finished trials can give.
        """
        settings = source.variants.get(variant) or source.rows.get(row_of(variant), {})
        space = source.domains(variant if variant in source.variants else row_of(variant))
        if not space:
            return None
        objective = settings["search.objective"][0]
        winners = source.runs.only("config", variant).only("stage", "final").rows[:1]
        first_further_seed = _first_further_seed(settings)
        trials = []
        failed = []
        for every_seed in _runs_by_trial(source, variant):
            seeds = [run for run in every_seed if run["seed"] < first_further_seed]
            further = [run for run in every_seed if run["seed"] >= first_further_seed]
            statuses = {run["status"] for run in seeds}
            if not seeds:
                continue
            if "failed" in statuses:
                failed.append(_trial(seeds, [], objective, space, []))
            elif "running" not in statuses and all(run.get(objective) is not None for run in seeds):
                trials.append(_trial(seeds, further, objective, space, winners))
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
        caveat = "Only the finished trials' last epochs were at hand for these estimates."
        return Answer(estimates=estimates, caveat=caveat)


def _first_further_seed(settings: Mapping[str, Any]) -> int:
    """Every trial has the seeds below it, and only finalists have more."""
    folds = settings.get("data.folds") or 1
    return FIRST_SEARCH_SEED + settings.get("search.seeds", 1) * folds


def _runs_by_trial(source: Source, variant: str) -> list[list[Row]]:
    """Each trial's runs, in order."""
    by_trial: dict[str, list[Row]] = {}
    for run in source.search_runs.get(variant, []):
        by_trial.setdefault(run["config"], []).append(run)
    return sorted(by_trial.values(), key=_number)


def _number(runs: list[Row]) -> int:
    return int(runs[0]["config"].rpartition("/")[2])


def _trial(
    runs: list[Row],
    further: list[Row],
    objective: str,
    space: Mapping[str, Domain],
    winners: list[Row],
) -> PlottedTrial:
    statuses = {run["status"] for run in runs}
    settings = point_of(runs[0], space)
    counted = runs + [run for run in further if run["status"] == "done"]
    values = [run[objective] for run in counted if run.get(objective) is not None]
    causes = [run.get("cause") for run in runs if run["status"] == "failed"]
    return PlottedTrial(
        number=_number(runs),
        settings=settings,
        value=math.nan if "failed" in statuses else _mean(runs, objective),
        error=math.nan if "failed" in statuses else _mean(runs, MAIN),
        params=runs[0].get("params"),
        finished=statuses == {"done"},
        won=settings in [point_of(winner, space) for winner in winners],
        results=Sample.of(values),
        epochs=int(min(run.get("epochs") or 0 for run in runs)),
        cause=next(filter(None, causes), ""),
    )


def _mean(runs: list[Row], metric: str) -> float:
    return Sample.of([run[metric] for run in runs]).mean
