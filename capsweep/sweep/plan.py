"""What to train next, and what each report means. Knows nothing of who does the training."""

from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.executors.job import Failure, Job, Report
from capsweep.records.record import RunRecord
from capsweep.study.schema import Config, Resources
from capsweep.sweep import plain_path
from capsweep.sweep.data_checks import initial_checkpoint
from capsweep.sweep.reuse import StoredRuns, replayed
from capsweep.sweep.row import Row
from capsweep.sweep.run_log import RunLog
from capsweep.sweep.search import Search
from capsweep.sweep.stages import Backlog, Stages, Task

MOST_CRASHES = 3  # of one task, with no epoch ended between them
MOST_FAILED_CONFIGS = 5  # while nothing at all has worked

_Key = tuple[str, int, bool]


class Plan:
    """The work of variants that have the same `resources`. They take turns."""

    def __init__(
        self, rows: Sequence[Row], records: list[RunRecord], stored: StoredRuns, run_log: RunLog
    ) -> None:
        """`records` are those that apply to the whole study."""
        self.run_log, self.resources, self._stored = run_log, rows[0].variant.resources, stored
        self._stages = {row.variant.name: Stages(row, run_log) for row in rows}
        self._turns = deque(self._stages.values())
        self._ready: deque[Task] = deque()
        self._active: set[Task] = set()
        # Variants can meet at one config. Its runs are then trained once, and copied.
        self._claimed: dict[_Key, Task] = {}
        self._waiting: dict[Task, list[Task]] = defaultdict(list)
        self._worked = any(record.status == "done" for record in records)
        self._failed_configs: set[str] = set()
        self._said: set[str] = set()
        self._backlog = Backlog(records)

    @property
    def gave_up(self) -> bool:
        return not self._worked and len(self._failed_configs) >= MOST_FAILED_CONFIGS

    @property
    def finished(self) -> bool:
        return not self._active and not self.has_work()

    @property
    def active(self) -> int:
        return len(self._active)

    def waiting(self) -> int:
        """About how many tasks could start now, if there were room for all."""
        if not self.has_work():
            return 0
        return len(self._ready) + sum(map(self._backlog.of, self._turns))

    def candidates(self) -> list[tuple[Config, Splits]]:
        """Configs among which the most demanding should be, with their data.

        These are each space's two ends, and its upper end with each model that is searched.
        """
        configs: dict[str, Config] = {}
        for variant in (stages.variant for stages in self._stages.values()):
            upper = {key: _largest(domain.extremes()) for key, domain in variant.space.items()}
            names = variant.space["model.name"].extremes() if "model.name" in upper else []
            configs[variant.first_config().digest()] = variant.first_config()
            for chosen in (upper, *(upper | {"model.name": name} for name in names)):
                with suppress(InputError):  # not every corner of a space is a valid config
                    config = variant.config(chosen)
                    configs[config.digest()] = config
        return [(config, self.run_log.data[config.data.split_key]) for config in configs.values()]

    def say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.run_log.view.say(line)

    def has_work(self) -> bool:
        """Whether `start` has a task to give now."""
        while not self.gave_up:
            if not self._ready and (task := self._next_in_turn()):
                self._ready.append(task)
            if not self._ready:
                break
            if self._needs_training(self._ready[0]):
                return True
            self._ready.popleft()
        return False

    def start(self, resources: Resources) -> tuple[Task, Job]:
        """Take the task that `has_work` found."""
        task = self._ready.popleft()
        self._active.add(task)
        for run in task.unfinished:
            self._claimed[_key(run)] = task
            self.run_log.save(run)
        final = task.runs[0].stage == "final"
        checkpoints = {run.seed: self.run_log.saved_checkpoint(run) for run in task.unfinished}
        config = task.runs[0].config
        initial = initial_checkpoint(path) if (path := config.train.init_from) else None
        test = final and self.run_log.test
        plain = frozenset(run.seed for run in task.unfinished if plain_path.is_second_try(run))
        return task, Job(config, checkpoints, final, test, resources, initial, plain, task.crashes)

    def report(self, task: Any, reports: list[Report]) -> bool:
        """Record an epoch. Returns whether the job goes on."""
        task.crashes = 0
        runs = {run.seed: run for run in task.runs}
        self._note_search_time(task)
        for report in reports:
            for line in report.lines:
                self.say_once(line)
            self.run_log.apply(runs[report.seed], report, self.resources)
            self._worked = self._worked or report.failure is None
        self._prune_if_need_be(task)
        if not task.unfinished:
            self._release(task)
            self._close(task)
            return False
        if any(report.failure for report in reports):  # that run starts again, in a new job
            self.put_back(task)
            return False
        return True

    def crashed(self, task: Any, cause: str, to_blame: bool) -> None:
        """The task's worker hung or died. It goes on from its checkpoints, a few times."""
        task.crashes += to_blame
        self._release(task)
        self._note_search_time(task)
        if task.crashes >= MOST_CRASHES:
            for run in task.unfinished:
                failure = Failure(f"its worker died {task.crashes} times: {cause}")
                self.run_log.fail(run, failure)
        self._prune_if_need_be(task)  # the search's time may have run out meanwhile
        if not task.unfinished:
            self._close(task)
            return
        self.run_log.view.say(f"{task.runs[0].label} lost its worker and will go on: {cause}")
        self._ready.appendleft(task)

    def put_back(self, task: Any) -> None:
        """The task goes on from its checkpoints, with another worker."""
        self._release(task)
        self._ready.appendleft(task)

    def _search_of(self, task: Task) -> Search | None:
        return self._stages[task.variant.name].search if task.is_trial else None

    def _note_search_time(self, task: Task) -> None:
        if search := self._search_of(task):
            for run in task.unfinished:
                run.search_seconds = search.seconds

    def _next_in_turn(self) -> Task | None:
        for _ in range(len(self._turns)):
            stages = self._turns.popleft()
            task = stages.next_task()
            self._backlog.note(stages, task)
            if not stages.finished:
                self._turns.append(stages)
            if task:
                return task
        return None

    def _needs_training(self, task: Task) -> bool:
        """If not, the task has been closed, or set to wait for the one that trains its config."""
        if not task.looked_up:
            task.looked_up = True
            self._reuse(task)
        if any(run.status in ("failed", "pruned") for run in task.runs):
            self._prune_if_need_be(task)
        if not task.unfinished:
            self._close(task)
            return False
        for run in task.unfinished:
            if (owner := self._claimed.get(_key(run))) is not None:
                self._waiting[owner].append(task)
                task.looked_up = False
                return False
        return True

    def _reuse(self, task: Task) -> None:
        """A trial ends just as it would have by training. Failing that, finished runs are taken."""
        row, search = self._stages[task.variant.name].row, self._search_of(task)
        twins = {}
        for run in task.unfinished:
            twin = self._stored.find(row, run)
            if twin and not plain_path.is_owed_a_try(twin.record, self.resources):
                twins[run.seed] = twin
        outcomes = {seed: t.record for seed, t in twins.items() if t.record.status != "pruned"}
        if search and twins and len(twins) == len(task.unfinished):
            outcomes = replayed(task.runs, twins, search.reason_to_stop) or outcomes
        for run in task.unfinished:
            if outcome := outcomes.get(run.seed):
                self.run_log.copy(twins[run.seed], run, outcome)
                self._worked = self._worked or outcome.status == "done"

    def _prune_if_need_be(self, task: Task) -> None:
        search = self._search_of(task)
        if search and (reason := search.reason_to_stop(task.runs)):
            for run in task.unfinished:
                self.run_log.end(run, "pruned", reason)

    def _release(self, task: Task) -> None:
        self._active.remove(task)
        self._claimed = {key: owner for key, owner in self._claimed.items() if owner is not task}
        self._ready.extend(self._waiting.pop(task, []))

    def _close(self, task: Task) -> None:
        self._stored.add(task.runs)
        self._failed_configs |= {run.config.digest() for run in task.runs if run.status == "failed"}
        self._stages[task.variant.name].close(task)


def _largest(values: Sequence[Any]) -> Any:
    """The last, if they have no order."""
    try:
        return max(values)
    except TypeError:
        return values[-1]


def _key(run: RunRecord) -> _Key:
    return run.key, run.seed, run.of_search
