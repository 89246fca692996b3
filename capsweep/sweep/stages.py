"""The order of one variant's work: trials, then the finalists' seeds, then the final runs."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from capsweep.records.record import RunRecord
from capsweep.search import ranking
from capsweep.study.schema import SearchSettings
from capsweep.study.study import Variant
from capsweep.sweep import plain_path, repair
from capsweep.sweep.row import Row
from capsweep.sweep.run_log import RunLog
from capsweep.sweep.search import Search


@dataclass(eq=False)
class Task:
    """One config with one or more seeds: a search's trial, or a single further run."""

    variant: Variant
    runs: list[RunRecord]
    is_trial: bool = False
    crashes: int = 0  # since the last epoch that ended
    looked_up: bool = False  # among the stored runs

    @property
    def unfinished(self) -> list[RunRecord]:
        return [run for run in self.runs if run.status == "running"]


class Stages:
    """Hands out a variant's tasks. A stage starts when the one before has no task left open."""

    def __init__(self, row: Row, run_log: RunLog) -> None:
        variant, records = row.variant, row.records
        self.row, self.variant, self.run_log = row, variant, run_log
        for record in records:
            run_log.refresh(record)
            if plain_path.is_second_try(record) and not record.history:
                run_log.folder.checkpoint(record).unlink(missing_ok=True)  # S3 may have the first's
        self.finals = [record for record in records if record.stage != "search"]
        self.search: Search | None = None
        if variant.search:
            self._retry_trials_on_plain_path(variant.search, records)
            self._retry_a_search_that_never_worked(records)
            journal = run_log.folder.journal(variant.name)
            self.search = Search(
                variant,
                records,
                journal,
                partial(row.new_record, "search"),
                run_log.params_of,
                row.retired,
                row.entry.edition,
            )
        self.open = 0
        self._stages = deque([self._trials(), self._finalists(), self._final_runs()])

    @property
    def finished(self) -> bool:
        return not self._stages

    def next_task(self) -> Task | None:
        """`None` if there is nothing to do until an open task ends, or nothing left at all."""
        while self._stages:
            if (task := next(self._stages[0], None)) is not None:
                self.open += 1
                return task
            if self.open:
                break
            self._stages.popleft()
        return None

    def close(self, task: Task) -> None:
        self.open -= 1
        if self.search and task.is_trial:
            self.search.close(task.runs)

    def _trials(self) -> Iterator[Task]:
        if self.search is None:
            return
        for runs, is_new in self.search.unfinished_trials():
            task = Task(self.variant, runs, is_trial=True)
            for run in task.unfinished:
                if is_new:  # a checkpoint here is of a trial that is lost without trace
                    self.run_log.folder.checkpoint(run).unlink(missing_ok=True)
                else:
                    repair.catch_up(self.run_log, run)
            # The study may have been stopped between an epoch's end and the verdict on it.
            if not is_new and (reason := self.search.reason_to_stop(runs)):
                for run in task.unfinished:
                    self.run_log.end(run, "pruned", reason)
            yield task

    def _finalists(self) -> Iterator[Task]:
        if self.search is None:
            return
        trials, settings = self.search.trials, self.search.settings
        leaders, winner = ranking.finalists(trials, settings), self.search.standing_winner()
        if len(leaders) > 1:
            for number in leaders if winner is None else [*leaders, winner]:
                self.search.runs(number, settings.all_seeds)
        runs = [run for trial in trials.values() for run in trial.values()]
        self.run_log.expect(self.variant.name, len(runs) + len(self.variant.seeds))
        yield from self._one_each(run for run in runs if run.status == "running")

    def _final_runs(self) -> Iterator[Task]:
        winner, chosen = None, {}
        if self.search:
            if (winner := self.search.choose_winner()) is None:
                self.run_log.expect(self.variant.name, 0)
                return
            chosen = self.search.entries[winner].chosen
        if earlier := {run.trial for run in self.finals if run.stage == "final"} - {winner, None}:
            self.run_log.view.say(
                f"{self.variant.name} has a new winner, trial {winner}. The final runs of trial "
                f"{min(map(str, earlier))} are superseded"
            )
        for run in sorted(self.finals, key=lambda run: run.trial == winner):  # never two winners
            self._restage(run, wins=run.trial == winner)
        runs = {run.seed: run for run in self.finals if run.stage == "final"}
        for run in runs.values():
            if plain_path.is_owed_a_try(run, self.variant.resources):
                self.run_log.retry_on_plain_path(run, self.variant.resources)
            unscored = run.status == "done" and self.run_log.lacks_scores(run)
            if unscored or run.status == "pruned" or (run.status == "failed" and not run.lasting):
                run.status, run.cause = "running", ""
        for seed in self.variant.seeds:
            if seed not in runs:
                runs[seed] = self.row.new_record("final", winner, seed, chosen)
        yield from self._one_each(run for run in runs.values() if run.status == "running")

    def _restage(self, run: RunRecord, wins: bool) -> None:
        was = run.model_copy()
        if wins:
            self.row.reinstate(run)
        else:
            run.supersede("the search chose another winner")
        if run != was:
            self.run_log.store(run)
        if run.stage != was.stage:
            repair.reopen_if_incomplete(self.run_log, run)

    def _one_each(self, runs: Iterable[RunRecord]) -> list[Task]:
        return [Task(self.variant, [run]) for run in runs]

    def _retry_trials_on_plain_path(self, search: SearchSettings, records: list[RunRecord]) -> None:
        """The winner is then chosen again, as it is after more trials.

        The run that is owed a try is saved last, so that after a kill all this is done again.
        """
        resources = self.variant.resources
        for trial in ranking.by_trial(records).values():
            owed = [run for run in trial.values() if plain_path.is_owed_a_try(run, resources)]
            if not owed:
                continue
            if owed[0].seed in search.trial_seeds and _has_no_time_left(search, records):
                continue  # it would be pruned at once, so it waits for a higher `max_hours`
            self.run_log.folder.journal(self.variant.name).unlink(missing_ok=True)
            for run in trial.values():
                if run.status == "pruned":  # because that seed had failed
                    self.run_log.end(run, "running", "")
            for run in owed:
                self.run_log.retry_on_plain_path(run, resources)

    @staticmethod
    def _retry_a_search_that_never_worked(records: list[RunRecord]) -> None:
        """Its cause, such as too little memory, may be fixed, and there is no winner to upset."""
        if any(record.status == "done" for record in records):
            return
        for trial in ranking.by_trial(records).values():
            if any(run.status == "failed" and not run.lasting for run in trial.values()):
                for run in trial.values():
                    run.status, run.cause = "running", ""


def _has_no_time_left(search: SearchSettings, records: list[RunRecord]) -> bool:
    """Until a trial has finished, time is no reason to stop."""
    if not search.max_hours or not ranking.finished_trials(ranking.by_trial(records), search):
        return False
    return max(run.search_seconds for run in records) > 3600 * search.max_hours


class Backlog:
    """Only a variant's present stage counts, since the next must wait for its end."""

    def __init__(self, records: Iterable[RunRecord]) -> None:
        self._last: dict[str, Task | None] = {}
        self._finalist_runs: Counter[str] = Counter()
        self._final_seeds: dict[str, set[int]] = defaultdict(set)
        for record in records:
            if record.stage == "final" and record.status == "done":
                self._final_seeds[record.variant].add(record.seed)

    def note(self, stages: Stages, task: Task | None) -> None:
        """What `stages.next_task` has just given."""
        name = stages.variant.name
        self._last[name] = task
        if task and task.runs[0].stage == "final":
            self._final_seeds[name].add(task.runs[0].seed)
        elif task and not task.is_trial:
            self._finalist_runs[name] += 1

    def of(self, stages: Stages) -> int:
        variant, search = stages.variant, stages.search
        last = self._last.get(variant.name)
        if last is None and variant.name in self._last:
            return 0
        if search is None or (last and last.runs[0].stage == "final"):
            return len(set(variant.seeds) - self._final_seeds[variant.name])
        if last is None or last.is_trial:
            return 0 if search.out_of_time else max(variant.trials - len(search.trials), 0)
        trial_runs = variant.trials * len(search.settings.trial_seeds)
        finalist_runs = variant.most_runs - trial_runs - len(variant.seeds)
        return max(finalist_runs - self._finalist_runs[variant.name], 0)
