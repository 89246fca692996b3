"""Counting a search's training in whole runs, as `search.budget` does.

A reused epoch counts like any other, and one that is trained twice counts once.
"""

import math
from collections.abc import Sequence

from capsweep.planning import ranking
from capsweep.planning.rounds import Round
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import Trial
from capsweep.study.search_settings import SearchSettings

_ROUNDING = 1e-9


def spent(trials: Sequence[Trial]) -> float:
    return sum(_epochs_of(trial) / trial.proposal.config.train.epochs for trial in trials)


def _epochs_of(trial: Trial) -> int:
    if trial.rounds:
        return sum(sum(map(len, one.histories())) for one in trial.rounds.values())
    return sum(len(run.history[: trial.pruned_at]) for run in trial.runs.values())


def still_granted(rounds: Sequence[Round]) -> float:
    """What the rounds under way have yet to train."""
    runs = 0.0
    for one in rounds:
        if one.status == "running":
            epochs = sum(one.grant.stop - len(history) for history in one.histories())
            runs += epochs / one.proposal.config.train.epochs
    return runs


def left_for_the_searcher(row: RowSpec, search: SearchSettings, trials: Sequence[Trial]) -> float:
    """Under `curves`. A few trials may be unable to use the whole budget."""
    assert row.budget is not None
    most_trials = max(row.most_trials, len(trials))
    usable = most_trials * len(search.trial_seeds) + search.finalist_runs(most_trials)
    return max(min(row.budget, usable) - spent(trials), 0)


def room_for_trials(row: RowSpec, search: SearchSettings, trials: Sequence[Trial]) -> int:
    """Under the other samplers: how many more could run to their end, beside the finalists."""
    room = row.most_trials - len(trials)
    if row.budget is None:
        return int(max(room, 0))
    each = len(search.trial_seeds)
    ended = [trial for trial in trials if trial.status != "running"]
    left = row.budget - spent(ended) - each * (len(trials) - len(ended)) + _ROUNDING
    if trials and len(ended) == len(trials):  # it is known who the finalists would be
        left -= _cost_of_finalists(finalists_within(row, search, trials), search, trials)
    else:
        left -= search.finalist_runs(most_finalists(row, search))
    return int(max(min(room, math.floor(left / each)), 0))


def most_finalists(row: RowSpec, search: SearchSettings) -> int:
    """Their seeds take at most half of a budget."""
    finalists = int(min(search.finalists, row.most_trials))
    while row.budget is not None and search.finalist_runs(finalists) > row.budget / 2:
        finalists -= 1
    return finalists


def finalists_within(row: RowSpec, search: SearchSettings, trials: Sequence[Trial]) -> int:
    """How many of these trials can be finalists, with what is left of the budget."""
    if row.budget is None:
        return search.finalists
    left = max(row.budget - spent(trials), 0) + _ROUNDING
    finalists = most_finalists(row, search)
    while _cost_of_finalists(finalists, search, trials) > left:
        finalists -= 1
    return finalists


def _cost_of_finalists(count: int, search: SearchSettings, trials: Sequence[Trial]) -> float:
    """What the best trials have yet to train of a finalist's seeds."""
    leaders = ranking.finished_trials(trials, search)[:count]
    if len(leaders) < 2:
        return 0
    runs = 0.0
    for trial in leaders:
        for seed in search.all_seeds:
            run = trial.runs.get(seed)
            if run is None:
                runs += 1
            elif run.status == "running":
                runs += 1 - len(run.history) / run.config.train.epochs
    return runs
