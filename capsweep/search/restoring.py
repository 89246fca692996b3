"""A row's runs, as the curves that its `Search` knows.

The searcher has one length for all runs: the fewest epochs that a trial can have. A longer trial's
epochs are mapped to those by their share of the run.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from capsweep.planning.ranking import as_cost
from capsweep.planning.rounds import Round, status_at
from capsweep.planning.runs import History, Status, best_line
from capsweep.planning.spec import RowSpec
from capsweep.search.searcher import Search
from capsweep.study.schema import Config
from capsweep.study.search_settings import SearchSettings

Point = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Known:
    """One round of a trial's seeds. If it is `running`, a job for it is out, up to `stop`."""

    chosen: Point
    config: Config
    round: int
    histories: Sequence[History]  # a seed that has ended early has a shorter one
    status: Status
    stop: int = 0

    @classmethod
    def of(cls, one: Round) -> "Known":
        """A job's epochs are not seen until it is over, and a failure's are the failed seed's."""
        histories = one.histories()
        if one.status == "running":
            histories = [history[: one.grant.start] for history in histories]
        if one.status == "failed":
            runs = [run for run in one.runs.values() if status_at(run, one.grant.stop) == "failed"]
            histories = [min((run.history for run in runs if run), key=len)]
        proposal, grant = one.proposal, one.grant
        return cls(proposal.chosen, proposal.config, grant.round, histories, one.status, grant.stop)


def restored_search(
    space: Mapping[str, Any],
    row: RowSpec,
    known: Iterable[Known],
    start: Iterable[Point] = (),
    identify: Callable[[Point], Hashable | None] | None = None,
) -> Search:
    """Of a row with any sampler. It sees the first objective, negated if that is maximised."""
    settings = row.search
    assert settings is not None
    seeds = len(settings.trial_seeds)
    search = Search(
        space,
        row.fewest_epochs,
        row.budget / seeds if row.budget else max(row.trials or 0, 1),
        settings.sampler_seed,
        start=start,
        trials=row.trials,
        finalists=int(min(settings.finalists, row.most_trials)),  # a lone trial has won already
        finalist_seeds=settings.more_rounds,
        pauses=settings.pruner != "none",
        identify=identify,
    )
    for one in known:
        epochs = epochs_seen(row, one.config)
        errors = _errors(one, epochs, settings)
        if one.status == "running":
            asked = max(sum(epoch <= one.stop for epoch in epochs), 1)
            search.restore(one.chosen, one.round, errors, asked_up_to=asked)
        elif errors:
            search.restore(one.chosen, one.round, errors, ended=one.status != "pruned")
    return search


def epochs_seen(row: RowSpec, config: Config) -> list[int]:
    """For each of the searcher's epochs, the config's own."""
    steps = row.fewest_epochs
    return [max(step * config.train.epochs // steps, 1) for step in range(1, steps + 1)]


def _errors(one: Known, epochs: list[int], settings: SearchSettings) -> list[float]:
    """The mean over its seeds. One that has ended early stays at its last value."""
    curves = [_curve(history, one.config, settings) for history in one.histories if history]
    longest = max(map(len, curves), default=0)
    reached = [epoch for epoch in epochs if epoch <= longest]
    if one.status == "done" and longest not in reached:
        reached.append(longest)
    errors = []
    for epoch in reached:
        errors.append(fmean([curve[min(epoch, len(curve)) - 1] for curve in curves]))
    return [*errors, math.nan] if one.status == "failed" else errors


def _curve(history: History, config: Config, settings: SearchSettings) -> list[float]:
    """For each epoch, the cost of the model that would be kept if the run ended there."""
    objective = settings.objective[0]
    direction = settings.direction(objective)
    costs = []
    kept = history[0]
    for line in history:
        kept = best_line([kept, line]) if config.train.keep == "best" else line
        costs.append(as_cost(direction, kept[objective]))
    return costs
