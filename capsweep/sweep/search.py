"""One variant's trials: proposing, pruning and closing them."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from capsweep.records import ranking
from capsweep.records.record import RunRecord
from capsweep.study.schema import Config
from capsweep.study.study import Variant
from capsweep.sweep.proposals import Proposals
from capsweep.sweep.pruning import Pruner

_KNOWN_AT_THE_END = ("params", "seconds")


class Search:
    """Built from the records so far, so it is the same whether the study is new or resumed."""

    def __init__(
        self,
        variant: Variant,
        records: list[RunRecord],
        journal: Path,
        new_record: Callable[[int, int, dict[str, Any]], RunRecord],
        params_of: Callable[[Config], int],
    ) -> None:
        assert variant.search is not None
        self.variant, self.settings, self.new_record = variant, variant.search, new_record
        self.trials = ranking.by_trial(records)
        self.proposals = Proposals(variant, journal, len(self.trials), params_of)
        self.watched = next(
            (o for o in self.settings.objective if o not in _KNOWN_AT_THE_END), None
        )
        epochs = variant.space.get("train.epochs")
        self.pruner = Pruner(
            min(epochs.extremes()) if epochs else variant.first_config().train.epochs
        )
        self.earlier_seconds = max((record.search_seconds for record in records), default=0)
        self.started: float | None = None
        self.next_number = max(self.trials, default=-1) + 1
        self.has_a_result = False

    def resume(self) -> list[list[RunRecord]]:
        """Tell Optuna the earlier trials. Returns the runs of those that were cut off."""
        cut_off = []
        for number in sorted(self.trials):
            chosen = next(iter(self.trials[number].values())).chosen
            runs = self.runs(number, chosen, self.settings.trial_seeds)
            self.proposals.reopen(number, chosen)
            for epoch in range(1, _common_epochs(runs) + 1):
                self._is_hopeless(runs, epoch)
            if any(run.status == "running" for run in runs):
                cut_off.append(runs)
            else:
                self.close(runs)
        return cut_off

    @property
    def seconds(self) -> float:
        """Wall-clock time that the search has run, over all resumptions."""
        return self.earlier_seconds + (time.monotonic() - self.started if self.started else 0)

    @property
    def out_of_time(self) -> bool:
        return self.seconds > 3600 * (self.settings.max_hours or math.inf)

    def propose(self) -> list[RunRecord] | None:
        """A new trial's runs; `None` once the budget, the time or the space is used up."""
        self.started = self.started or time.monotonic()
        if len(self.trials) >= self.settings.trials or (self.trials and self.out_of_time):
            return None
        number = self.next_number
        if (chosen := self.proposals.propose(number)) is None:
            return None
        self.next_number += 1
        return self.runs(number, chosen, self.settings.trial_seeds)

    def runs(self, number: int, chosen: dict[str, Any], seeds: range) -> list[RunRecord]:
        """A trial's records for these seeds, made where they are missing."""
        trial = self.trials.setdefault(number, {})
        for seed in seeds:
            if seed not in trial:
                trial[seed] = self.new_record(number, seed, chosen)
        return [trial[seed] for seed in seeds]

    def reason_to_stop(self, runs: list[RunRecord]) -> str | None:
        """Why a trial that is under way should be pruned, if it should."""
        if stopped := [run for run in runs if run.status in ("failed", "pruned")]:
            return f"seed {stopped[0].seed} of this trial has {stopped[0].status}"
        epoch = _common_epochs(runs)
        if self._is_hopeless(runs, epoch):
            return f"behind other trials on {self.watched} at epoch {epoch}"
        if self.out_of_time and self.has_a_result and epoch < runs[0].config.train.epochs:
            return "search.max_hours had passed"
        return None

    def close(self, runs: list[RunRecord]) -> None:
        """Tell Optuna how a trial ended. One failed seed fails it."""
        number, statuses = runs[0].trial or 0, {run.status for run in runs}
        if statuses == {"done"}:
            self.has_a_result = True
            self.proposals.finish(number, ranking.means(runs, self.settings.objective))
        elif "failed" in statuses or not (epoch := _common_epochs(runs)):
            self.proposals.fail(number)
        else:
            self.proposals.prune(number, epoch, _mean_at(runs, epoch, self.watched or "val_error"))

    def _is_hopeless(self, runs: list[RunRecord], epoch: int) -> bool:
        if self.settings.pruner == "none" or self.watched is None:
            return False
        if not 0 < epoch < runs[0].config.train.epochs:
            return False
        if any(run.history[epoch - 1].get("reached_target") for run in runs):
            return False
        cost = ranking.as_cost(self.watched, _mean_at(runs, epoch, self.watched))
        return self.pruner.is_hopeless(runs[0].trial or 0, epoch, cost)


def _common_epochs(runs: list[RunRecord]) -> int:
    return min(len(run.history) for run in runs)


def _mean_at(runs: list[RunRecord], epoch: int, metric: str) -> float:
    return fmean(run.history[epoch - 1][metric] for run in runs)
