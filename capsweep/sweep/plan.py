"""What to train next, and what each report means. Knows nothing of who does the training."""

from collections import defaultdict, deque
from collections.abc import Sequence

from capsweep.data.splits import Splits
from capsweep.records.record import RunRecord
from capsweep.study.schema import Config, Resources
from capsweep.study.study import Variant
from capsweep.sweep.ledger import Ledger
from capsweep.sweep.stages import Stages
from capsweep.sweep.task import Task
from capsweep.training.job import Failure, Job, Report

MOST_CRASHES = 3  # of one task, with no epoch ended between them
MOST_FAILED_CONFIGS = 5  # while nothing at all has worked

_Key = tuple[str, int, bool]


class Plan:
    """The work of variants that have the same `resources`. They take turns."""

    def __init__(
        self, variants: Sequence[Variant], records: list[RunRecord], ledger: Ledger
    ) -> None:
        self.ledger, self.resources = ledger, variants[0].resources
        own: dict[str, list[RunRecord]] = {variant.name: [] for variant in variants}
        for record in records:
            own.get(record.variant, []).append(record)
        self._stages = {v.name: Stages(v, own[v.name], ledger) for v in variants}
        self._turns = deque(self._stages.values())
        self._ready: deque[Task] = deque()
        self._active: set[Task] = set()
        # Variants can meet at one config. Its runs are then trained once, and copied.
        self._outcomes: dict[_Key, RunRecord] = {}
        self._claimed: dict[_Key, Task] = {}
        self._waiting: dict[Task, list[Task]] = defaultdict(list)
        self._remember([record for runs in own.values() for record in runs])
        self._worked = any(record.status == "done" for record in records)
        self._failed_configs: set[str] = set()

    @property
    def gave_up(self) -> bool:
        return not self._worked and len(self._failed_configs) >= MOST_FAILED_CONFIGS

    @property
    def finished(self) -> bool:
        return not self._active and not self.has_work()

    @property
    def active(self) -> int:
        return len(self._active)

    def largest_config(self) -> tuple[Config, Splits]:
        """With its data. Of the configs at the two ends of each space, by parameters and batch."""
        variants = [stages.variant for stages in self._stages.values()]
        configs = [variant.first_config() for variant in variants]
        configs += [v.config({k: d.extremes()[-1] for k, d in v.space.items()}) for v in variants]
        config = max(configs, key=lambda c: self.ledger.params_of(c) * c.train.batch_size)
        return config, self.ledger.data[config.data.split_key]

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
            self.ledger.save(run)
        final = task.runs[0].stage == "final"
        checkpoints = {run.seed: self.ledger.saved_checkpoint(run) for run in task.unfinished}
        return task, Job(
            task.runs[0].config, checkpoints, final, final and self.ledger.test, resources
        )

    def report(self, task: Task, reports: list[Report]) -> bool:
        """Record an epoch. Returns whether the task goes on."""
        task.crashes = 0
        runs, search = {run.seed: run for run in task.runs}, self._stages[task.variant.name].search
        for report in reports:
            if search and task.is_trial:
                runs[report.seed].search_seconds = search.seconds
            self.ledger.apply(runs[report.seed], report)
            self._worked = self._worked or report.failure is None
        self._prune_if_need_be(task)
        if not task.unfinished:
            self._release(task)
            self._close(task)
        return bool(task.unfinished)

    def crashed(self, task: Task, cause: str, to_blame: bool) -> None:
        """The task's worker or node died. It goes on from its checkpoints, a few times."""
        task.crashes += to_blame
        self._release(task)
        if task.crashes < MOST_CRASHES:
            self.ledger.view.say(f"{task.runs[0].label} lost its worker and will go on")
            self._ready.appendleft(task)
            return
        for run in task.unfinished:
            self.ledger.fail(run, Failure(f"its worker died {task.crashes} times: {cause}"))
        self._close(task)

    def _next_in_turn(self) -> Task | None:
        for _ in range(len(self._turns)):
            stages = self._turns.popleft()
            task = stages.next_task()
            if not stages.finished:
                self._turns.append(stages)
            if task:
                return task
        return None

    def _needs_training(self, task: Task) -> bool:
        """If not, the task has been closed, or set to wait for the one that trains its config."""
        for run in task.unfinished:
            twin = self._outcomes.get(_key(run))
            if twin and twin is not run and self._is_an_outcome(twin) and _same_tests(twin, run):
                self.ledger.copy(twin, run)
        if any(run.status in ("failed", "pruned") for run in task.runs):
            self._prune_if_need_be(task)
        if not task.unfinished:
            self._close(task)
            return False
        for run in task.unfinished:
            if (owner := self._claimed.get(_key(run))) is not None:
                self._waiting[owner].append(task)
                return False
        return True

    def _prune_if_need_be(self, task: Task) -> None:
        search = self._stages[task.variant.name].search
        if search and task.is_trial and (reason := search.reason_to_stop(task.runs)):
            for run in task.unfinished:
                self.ledger.end(run, "pruned", reason)

    def _release(self, task: Task) -> None:
        self._active.remove(task)
        self._claimed = {key: owner for key, owner in self._claimed.items() if owner is not task}
        self._ready.extend(self._waiting.pop(task, []))

    def _close(self, task: Task) -> None:
        self._remember(task.runs)
        self._failed_configs |= {run.config.digest() for run in task.runs if run.status == "failed"}
        self._stages[task.variant.name].close(task)

    def _remember(self, runs: list[RunRecord]) -> None:
        self._outcomes |= {_key(run): run for run in runs if self._is_an_outcome(run)}

    def _is_an_outcome(self, run: RunRecord) -> bool:
        """Whether training the same config and seed now would give just what `run` holds."""
        if run.status == "done":
            tested = run.stage != "search" and self.ledger.test
            return not self.ledger.lacks_scores(run) if tested else not run.scores
        return run.status == "failed" and run.lasting


def _key(run: RunRecord) -> _Key:
    return run.config.digest(), run.seed, run.stage == "search"


def _same_tests(twin: RunRecord, run: RunRecord) -> bool:
    return run.stage == "search" or twin.config.data.tests == run.config.data.tests
