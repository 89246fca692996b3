"""Ranking a search's trials, on validation alone."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from capsweep.metrics import HIGHER, TIE_BREAK
from capsweep.planning.runs import StoredRun, training_metrics
from capsweep.planning.trials import Trial
from capsweep.study.search_settings import SearchSettings


def means(runs: Sequence[StoredRun], metrics: Iterable[str]) -> list[float]:
    """Rounded, so that equal counts of errors tie whatever the order of adding."""
    found = []
    for metric in metrics:
        found.append(round(fmean([run.metrics[metric] for run in runs]), 10))
    return found


def as_cost(direction: int, value: float) -> float:
    """Lower is better."""
    return -value if direction == HIGHER else value


def done_runs(trial: Trial, seeds: Iterable[int]) -> list[StoredRun]:
    runs = [trial.runs[seed] for seed in seeds if seed in trial.runs]
    return [run for run in runs if run.status == "done"]


def finished_trials(trials: Iterable[Trial], search: SearchSettings) -> list[Trial]:
    """The trials that ran to the end on all of a trial's seeds, best first."""
    finished = [trial for trial in trials if trial.status == "done"]
    return _ranked(finished, search.trial_seeds, search)


def finalists(trials: Iterable[Trial], search: SearchSettings, count: int) -> list[Trial]:
    """Best first on all of their seeds. One with a failed seed comes after those with none.

    A finalist stays one when a longer search finds others that did better on the first seeds.
    """
    leaders = []
    for rank, trial in enumerate(finished_trials(trials, search)):
        was_a_finalist = len(trial.pointers) > len(search.trial_seeds)
        if rank < max(count, 1) or was_a_finalist:
            leaders.append(trial)
    return _ranked(leaders, search.all_seeds, search)


def results(trial: Trial, search: SearchSettings) -> list[dict[str, float]]:
    """The metrics of each finished run. A paused trial has those of its first round, so far."""
    if not search.by_curves:
        return [run.metrics for run in done_runs(trial, search.all_seeds)]
    found = []
    for number, one in trial.rounds.items():
        if number == 0 or one.status == trial.status == "done":
            for run, history in zip(one.runs.values(), one.histories(), strict=True):
                found.append(training_metrics(history, run.params if run else None))
    return found


def furthest_trials(trials: Iterable[Trial], search: SearchSettings) -> list[Trial]:
    """Under `curves`, for showing: those that have got furthest, and among them the best, first."""
    objective = search.objective[0]

    def standing(trial: Trial) -> tuple[float, float]:
        share = trial.rounds[0].grant.stop / trial.proposal.config.train.epochs
        mean = fmean(result[objective] for result in results(trial, search))
        return -1 if trial.status == "done" else -share, as_cost(search.direction(objective), mean)

    measured = [trial for trial in trials if 0 in trial.rounds and trial.rounds[0].has_a_result]
    return sorted(measured, key=standing)


def _ranked(trials: list[Trial], seeds: range, search: SearchSettings) -> list[Trial]:
    metrics = [*search.objective, TIE_BREAK]
    directions = [search.direction(metric) for metric in metrics]

    def standing(trial: Trial) -> tuple[float, ...]:
        runs = done_runs(trial, seeds)
        costs = map(as_cost, directions, means(runs, metrics))
        return (-len(runs), *costs, trial.number)

    return sorted(trials, key=standing)
