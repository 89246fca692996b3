"""Ranking a search's trials, from their records and on validation alone."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from capsweep.metrics import HIGHER, TIE_BREAK
from capsweep.records.record import RunRecord
from capsweep.study.schema import SearchSettings

Trials = Mapping[int, Mapping[int, RunRecord]]  # by trial number, then by seed


def by_trial(records: Iterable[RunRecord]) -> dict[int, dict[int, RunRecord]]:
    trials: dict[int, dict[int, RunRecord]] = {}
    for record in records:
        if record.stage == "search" and record.trial is not None:
            trials.setdefault(record.trial, {})[record.seed] = record
    return trials


def means(runs: Sequence[RunRecord], metrics: Iterable[str]) -> list[float]:
    """Rounded, so that equal counts of errors tie whatever the order of adding."""
    return [round(fmean(run.metrics()[metric] for run in runs), 10) for metric in metrics]


def as_cost(direction: int, value: float) -> float:
    """Lower is better."""
    return -value if direction == HIGHER else value


def costs(runs: Sequence[RunRecord], search: SearchSettings) -> list[float]:
    metrics = [*search.objective, TIE_BREAK]
    return list(map(as_cost, map(search.direction, metrics), means(runs, metrics)))


def done_runs(runs: Mapping[int, RunRecord], seeds: Iterable[int]) -> list[RunRecord]:
    return [runs[seed] for seed in seeds if seed in runs and runs[seed].status == "done"]


def finished_trials(trials: Trials, search: SearchSettings) -> list[int]:
    """The trials that ran to the end on all of a trial's seeds, best first."""
    seeds = search.trial_seeds
    numbers = [n for n in trials if len(done_runs(trials[n], seeds)) == len(seeds)]
    return _ranked(numbers, trials, seeds, search)


def finalists(trials: Trials, search: SearchSettings) -> list[int]:
    """Best first on all of their seeds. One with a failed seed comes after those with none.

    A finalist stays one when a longer search finds others that did better on the first seeds.
    """
    leaders = [
        number
        for place, number in enumerate(finished_trials(trials, search))
        if place < max(search.finalists, 1) or len(trials[number]) > len(search.trial_seeds)
    ]
    return _ranked(leaders, trials, search.all_seeds, search)


def _ranked(numbers: list[int], trials: Trials, seeds: range, search: SearchSettings) -> list[int]:
    def key(number: int) -> tuple[float, ...]:
        runs = done_runs(trials[number], seeds)
        return (-len(runs), *costs(runs, search), number)

    return sorted(numbers, key=key)
