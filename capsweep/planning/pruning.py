"""Judging trials: asynchronous successive halving (Li et al. 2020), and `search.max_hours`.

The rule is that of Optuna's `SuccessiveHalvingPruner`, as a function of the facts.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from capsweep.planning.decisions import Verdict
from capsweep.planning.ranking import as_cost
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import Trial
from capsweep.study.search_settings import KNOWN_AT_THE_END, SearchSettings

_FIRST_RUNG = 0.25  # of the epochs; each further rung lies at twice the one before


def watched_metric(search: SearchSettings) -> str | None:
    """The first objective that has a value in every epoch."""
    for objective in search.objective:
        if objective not in KNOWN_AT_THE_END:
            return objective
    return None


def mean_at(trial: Trial, search: SearchSettings, metric: str, epoch: int) -> float:
    return fmean(trial.runs[seed].history[epoch - 1][metric] for seed in search.trial_seeds)


def next_verdict(row: RowSpec, trials: Sequence[Trial], out_of_time: bool) -> Verdict | None:
    """The first that is due. It may change the next, so they are made one at a time."""
    may_cut_short = out_of_time and any(trial.status == "done" for trial in trials)
    for trial in trials:
        if trial.verdict and trial.verdict.outcome != "goes on":
            continue
        verdict = _at_the_next_rung(row, trial, trials)
        if verdict is not None:
            return verdict
        name = trial.proposal.row
        if trial.status == "done":
            return Verdict(row=name, trial=trial.number, epoch=trial.epochs, outcome="finished")
        if trial.status == "running" and may_cut_short:
            cause = "search.max_hours had passed"
            return Verdict(
                row=name, trial=trial.number, epoch=trial.epochs, outcome="out of time", cause=cause
            )
    return None


def _at_the_next_rung(row: RowSpec, trial: Trial, trials: Sequence[Trial]) -> Verdict | None:
    """A trial goes on only if it is in the better half of those that have been judged there."""
    search = row.search
    assert search is not None
    metric = watched_metric(search)
    if search.pruner == "none" or metric is None:
        return None
    judged = trial.verdict.epoch if trial.verdict else 0
    rung = next(rung for rung in _rungs(row.fewest_epochs) if rung > judged)
    if not _competes_at(rung, trial, search):
        return None

    rivals = [trial]
    for other in trials:
        if other.verdict and other.verdict.epoch >= rung and _competes_at(rung, other, search):
            rivals.append(other)
    direction = search.direction(metric)
    costs = [as_cost(direction, mean_at(rival, search, metric, rung)) for rival in rivals]
    worst_kept = sorted(costs)[max(len(costs) // 2 - 1, 0)]

    name = trial.proposal.row
    if costs[0] <= worst_kept or _has_ended_by(rung, trial, search):
        return Verdict(row=name, trial=trial.number, epoch=rung, outcome="goes on")
    cause = f"behind other trials on {metric} at epoch {rung}"
    return Verdict(row=name, trial=trial.number, epoch=rung, outcome="behind", cause=cause)


def _rungs(fewest_epochs: int) -> Iterator[int]:
    rung = math.ceil(_FIRST_RUNG * fewest_epochs)
    while True:
        yield rung
        rung *= 2


def _competes_at(rung: int, trial: Trial, search: SearchSettings) -> bool:
    if rung > trial.epochs or rung >= trial.proposal.config.train.epochs:
        return False
    lines = [trial.runs[seed].history[rung - 1] for seed in search.trial_seeds]
    return not any(line.get("reached_target") for line in lines)


def _has_ended_by(epoch: int, trial: Trial, search: SearchSettings) -> bool:
    """As it may under `train.patience`. Then there is nothing left to prune."""
    runs = [trial.runs[seed] for seed in search.trial_seeds]
    return all(run.status == "done" and len(run.history) <= epoch for run in runs)
