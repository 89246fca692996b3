"""One variant's trials: proposing, pruning and closing them."""

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from capsweep.metrics import MAIN
from capsweep.records.record import RunRecord
from capsweep.search import ranking
from capsweep.search.pruner import Pruner
from capsweep.search.sampler import Proposals
from capsweep.search.trials import (
    Decision,
    Entry,
    Outcome,
    note_decision,
    read_journal,
    write_journal,
)
from capsweep.study.schema import Config
from capsweep.study.study import Variant

_KNOWN_AT_THE_END = ("params", "seconds")
_STOPPED = ("failed", "pruned")


class Search:
    """Goes through its trials in order, from the first, whether the study is new or resumed.

    The sampler and the pruner thus see what they would have seen had it never been stopped.
    It passes over the `retired` numbers, which are those of superseded trials.
    """

    def __init__(
        self,
        variant: Variant,
        records: list[RunRecord],
        journal: Path,
        new_record: Callable[[int, int, dict[str, Any]], RunRecord],
        params_of: Callable[[Config], int],
        retired: Collection[int] = (),
        edition: str = "",
    ) -> None:
        assert variant.search is not None
        self.retired, self.edition = retired, edition
        self.variant, self.settings, self.new_record = variant, variant.search, new_record
        self.trials = ranking.by_trial(records)
        self.watched = next(
            (o for o in self.settings.objective if o not in _KNOWN_AT_THE_END), None
        )
        epochs = variant.space.get("train.epochs")
        self.pruner = Pruner(
            min(epochs.extremes()) if epochs else variant.first_config().train.epochs
        )
        self.earlier_seconds = max((record.search_seconds for record in records), default=0)
        self.started: float | None = None
        self.has_a_result = bool(ranking.finished_trials(self.trials, self.settings))
        self.stopped_earlier = {run.id for run in records if run.status in _STOPPED}
        self.entries: dict[int, Entry] = {}
        self.endings: dict[int, Outcome] = {}  # of the trials that had ended before this start
        journalled, decision = read_journal(variant, journal, edition)
        self._recall(records, {n: entry for n, entry in journalled.items() if n not in retired})
        self.decision = decision or self._recorded_decision(records)
        self.proposals = Proposals(variant, (e.chosen for e in self.entries.values()), params_of)
        self.journal = write_journal(variant, journal, edition, self.entries, self.decision)

    @property
    def seconds(self) -> float:
        """Wall-clock time that the search has run, over all resumptions."""
        return self.earlier_seconds + (time.monotonic() - self.started if self.started else 0)

    @property
    def out_of_time(self) -> bool:
        return self.seconds > 3600 * (self.settings.max_hours or math.inf)

    def unfinished_trials(self) -> Iterator[tuple[list[RunRecord], bool]]:
        """The runs of each trial that is cut off, lost or new, and whether it is newly proposed.

        It ends once the budget, the time or the space is used up.
        """
        self.started, last = time.monotonic(), max(self.entries, default=-1)
        for place, number in enumerate(n for n in itertools.count() if n not in self.retired):
            if is_new := number not in self.entries:
                in_time = number < last or not self.entries or not self.out_of_time
                chosen = self.proposals.propose(place) if in_time and self._has_budget else None
                if chosen is None:
                    if number > last:
                        return
                    continue
                self.entries[number] = Entry(chosen, Outcome())
                self.journal.add(number, chosen)
            elif self._has_budget:
                self.proposals.replay(place)
            self.proposals.open(number, self.entries[number].chosen)
            runs = self.runs(number, self.settings.trial_seeds)
            if any(run.status == "running" for run in runs):
                yield runs, is_new
            else:
                self.close(runs)

    def runs(self, number: int, seeds: range) -> list[RunRecord]:
        """A trial's records for these seeds, made where they are missing."""
        trial = self.trials.setdefault(number, {})
        for seed in seeds:
            if seed not in trial:
                trial[seed] = self.new_record(number, seed, self.entries[number].chosen)
        return [trial[seed] for seed in seeds]

    def reason_to_stop(self, runs: list[RunRecord]) -> str | None:
        """Why a trial that is under way should be pruned, if it should."""
        for run in runs:
            if run.status in _STOPPED and run.id not in self.stopped_earlier:
                return _blame(run)
        epoch, hopeless = _common_epochs(runs), self._judge(runs)
        if ending := self.endings.get(runs[0].trial or 0):  # it ends as it did before
            return ending.cause if ending.status in _STOPPED and epoch >= ending.epochs else None
        if hopeless:
            return f"behind other trials on {self.watched} at epoch {epoch}"
        if self.out_of_time and self.has_a_result and epoch < runs[0].config.train.epochs:
            return "search.max_hours had passed"
        return None

    def close(self, runs: list[RunRecord]) -> None:
        """Tell Optuna how a trial ended."""
        number, outcome = runs[0].trial or 0, self._outcome(runs)
        self._judge(runs)
        self.has_a_result = self.has_a_result or outcome.status == "done"
        self.proposals.close(number, outcome)
        self.journal.close(number, outcome)

    def standing_winner(self) -> int | None:
        """The winner that has been chosen already, unless there have been more trials since."""
        if self.decision and self.decision.trials == len(self.entries):
            return self.decision.winner
        return None

    def choose_winner(self) -> int | None:
        """Only more trials or an edit change it. Runs trained again may have other numbers."""
        if (winner := self.standing_winner()) is not None:
            return winner
        if not (leaders := ranking.finalists(self.trials, self.settings)):
            return None
        self.decision = Decision(leaders[0], len(self.entries))
        note_decision(self.journal, self.decision)
        return leaders[0]

    @property
    def _has_budget(self) -> bool:
        return len(self.entries) < self.variant.trials

    def _recall(self, records: list[RunRecord], journalled: dict[int, Entry]) -> None:
        """What is known of the earlier trials. The journal has a say only where records lack."""
        seeds = self.settings.trial_seeds
        chosen = {number: entry.chosen for number, entry in journalled.items()}
        chosen |= {run.trial: run.chosen for run in records if run.trial is not None}
        promoted = {run.trial for run in records if run.stage != "search" or run.seed not in seeds}
        for number, settings in chosen.items():
            runs = self.trials.get(number, {}).values()
            ended = [run for run in runs if run.seed in seeds and run.status != "running"]
            noted = journalled[number].outcome if number in journalled else Outcome()
            outcome = Outcome()
            if len(ended) == len(seeds):
                outcome = self.endings[number] = self._outcome(ended)
            elif noted.status in ("done", "pruned"):
                outcome = self.endings[number] = noted
            elif number in promoted or any(map(_ran_to_the_end, ended)):
                self.endings[number] = Outcome("done")
            elif stopped := [run for run in ended if run.status in _STOPPED]:
                so_far = self._outcome(stopped)
                if noted.status != "failed" or so_far.status == "failed":  # else it is tried again
                    self.endings[number] = so_far
            self.entries[number] = Entry(settings, outcome)

    def _recorded_decision(self, records: list[RunRecord]) -> Decision | None:
        """Without the journal's word: final runs that no search run has followed."""
        finals = [run for run in records if run.stage == "final" and run.edition == self.edition]
        if not finals or finals[0].trial is None:
            return None
        decided = min(run.started for run in finals)
        if any(run.stage == "search" and run.started > decided for run in records):
            return None
        return Decision(finals[0].trial, len(self.endings))

    def _outcome(self, runs: list[RunRecord]) -> Outcome:
        """One failed seed fails the trial."""
        if failed := [run for run in runs if run.status == "failed"]:
            return Outcome("failed", (), len(failed[0].history), _blame(failed[0]))
        if not (pruned := [run for run in runs if run.status == "pruned"]):
            return Outcome("done", ranking.means(runs, self.settings.objective))
        epoch = _common_epochs(runs)
        values = [_mean_at(runs, epoch, self.watched or MAIN)] if epoch else []
        return Outcome("pruned", values, epoch, pruned[0].cause)

    def _judge(self, runs: list[RunRecord]) -> bool:
        """Show the pruner every epoch that it has not seen. Returns its verdict on the last."""
        last = _common_epochs(runs)
        for epoch in range(self.pruner.epochs.get(runs[0].trial or 0, 0) + 1, last):
            self._is_hopeless(runs, epoch)
        return self._is_hopeless(runs, last)

    def _is_hopeless(self, runs: list[RunRecord], epoch: int) -> bool:
        if self.settings.pruner == "none" or self.watched is None:
            return False
        if not 0 < epoch < runs[0].config.train.epochs:
            return False
        if any(run.history[epoch - 1].get("reached_target") for run in runs):
            return False
        direction = self.settings.direction(self.watched)
        cost = ranking.as_cost(direction, _mean_at(runs, epoch, self.watched))
        return self.pruner.is_hopeless(runs[0].trial or 0, epoch, cost)


def _blame(run: RunRecord) -> str:
    return f"seed {run.seed} of this trial has {run.status}"


def _ran_to_the_end(run: RunRecord) -> bool:
    return len(run.history) == run.config.train.epochs


def _common_epochs(runs: list[RunRecord]) -> int:
    return min(len(run.history) for run in runs)


def _mean_at(runs: list[RunRecord], epoch: int, metric: str) -> float:
    return fmean(run.history[epoch - 1][metric] for run in runs)
