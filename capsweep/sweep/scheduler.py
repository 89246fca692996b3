"""Carrying out the plan: handing its work to an executor, and asking the sampler for more."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.executors.job import Failure, Job, Report
from capsweep.executors.queue import Ticket
from capsweep.messages import say, say_once
from capsweep.planning.decisions import Clock, Pick, UsedUp
from capsweep.planning.plan import Plan, Slot, Work
from capsweep.planning.trials import files_read
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.study.study import Variant
from capsweep.sweep.opening import OpenStudy
from capsweep.sweep.recorder import Recorder, label
from capsweep.sweep.self_tests import SelfTests

if TYPE_CHECKING:
    from capsweep.search.asking import Asker
    from capsweep.search.sampler import Proposer

MOST_DEATHS = 3  # of a run's workers, with no epoch ended between them
MOST_FAILED_CONFIGS = 5  # while nothing at all has worked
_CLOCK_SECONDS = 10  # between entries in the log


@dataclass(frozen=True)
class _Started:
    """Work that an executor has. `slots` and `names` have its unfinished runs, by seed."""

    row: str
    work: Work
    slots: dict[int, Slot]
    names: dict[int, str]


class Scheduler:
    """The `JobQueue` of the rows that have the same `resources`. They take turns."""

    def __init__(self, opened: OpenStudy, variants: Sequence[Variant], recorder: Recorder) -> None:
        self.resources = variants[0].resources
        self._opened = opened
        self._ledger = opened.ledger
        self._recorder = recorder
        self._self_tests = SelfTests(opened.ledger)
        self._variants = {variant.name: variant for variant in variants}
        self._turns = deque(self._variants)
        self._started: dict[Ticket, _Started] = {}
        self._taken: set[str] = set()  # the names of the runs that an executor has
        self._deaths: Counter[str] = Counter()  # by the name of a run
        self._search_began: dict[str, float] = {}  # as if the row's search had never been stopped
        self._failed_configs: set[str] = set()
        self._has_worked = False
        self._proposers: dict[str, Proposer] = {}
        self._askers: dict[str, Asker] = {}
        for name in opened.manifest.variants:
            for usage in self._ledger.usages(name):
                is_live = usage.stage != "superseded" and usage.epochs > 0
                if is_live and usage.status in ("done", "pruned"):
                    self._has_worked = True
        for name in self._variants:
            if self._ledger.plan(name).new_trials:
                self._prepare_to_search(name)
            elif opened.manifest.variants[name].by_curves:  # a kill may have come after its pick
                recorder.discard_paused_checkpoints(name)

    @property
    def gave_up(self) -> bool:
        return not self._has_worked and len(self._failed_configs) >= MOST_FAILED_CONFIGS

    @property
    def finished(self) -> bool:
        return not self._started and not self.has_work()

    @property
    def active(self) -> int:
        return len(self._started)

    def has_work(self) -> bool:
        return self._next_work() is not None

    def waiting(self) -> int:
        return self.most_waiting() if self.has_work() else 0

    def most_waiting(self) -> int:
        waiting = 0
        for name in self._turns:
            plan = self._ledger.plan(name)
            waiting += len(self._free_work(plan))
            if name not in self._askers or not self._askers[name].is_waiting(plan):
                waiting += plan.new_trials
        return waiting

    def candidates(self) -> list[tuple[Config, Splits]]:
        configs: dict[str, Config] = {}
        for variant in self._variants.values():
            for config in _extreme_configs(variant):
                configs[config.digest()] = config
        return [(config, self._opened.data[config.data.split_key]) for config in configs.values()]

    def start(self, resources: Resources) -> tuple[Ticket, Job]:
        work = self._next_work()
        assert work is not None
        name = self._turns[0]
        self._turns.rotate(-1)
        row = self._ledger.manifest.variants[name]
        runs = [self._recorder.begin(work, slot, row) for slot in work.slots]
        if work.is_trial:
            self._start_the_clock(name)
        self._ledger.plan(name)  # so that the new runs are shown

        ticket = object()
        slots = {slot.place.seed: slot for slot in work.slots}
        self._started[ticket] = _Started(name, work, slots, {run.seed: run.name for run in runs})
        self._taken.update(run.name for run in runs)
        deaths = max(self._deaths[run.name] for run in runs)
        job = self._recorder.job(work, runs, resources, deaths)
        return ticket, replace(job, allowance=self._self_tests.begin(ticket, work.trains))

    def report(self, ticket: Ticket, reports: list[Report]) -> bool:
        started = self._started[ticket]
        for report in reports:
            name = started.names[report.seed]
            del self._deaths[name]
            for line in report.lines:
                say_once(line)
            self._recorder.record(started.work, started.slots[report.seed], name, report)
            if report.failure is None:
                self._has_worked = True
            if report.finished:
                del started.slots[report.seed]
        self._note_the_time(started)
        self._self_tests.record(ticket, started.row, reports, started.work.trains)

        has_failed = any(report.failure for report in reports)
        if not has_failed and self._is_still_planned(started):
            if not self._self_tests.should_start_again(reports):
                return True
            self.put_back(ticket)
            return False
        self._release(ticket)
        return False

    def crashed(self, ticket: Ticket, cause: str, to_blame: bool) -> None:
        started = self._started[ticket]
        for seed, slot in started.slots.items():
            name = started.names[seed]
            if to_blame:
                self._deaths[name] += 1
            if self._deaths[name] >= MOST_DEATHS:
                failure = Failure(f"its worker died {self._deaths[name]} times: {cause}")
                self._recorder.fail(slot, name, failure)
        self._note_the_time(started)  # the search's time may have run out meanwhile
        if self._is_still_planned(started):
            config = label(started.work.slots[0]).rpartition(" seed ")[0]
            say(f"{config} lost its worker and will go on: {cause}")
        self.put_back(ticket)

    def put_back(self, ticket: Ticket) -> None:
        row = self._started[ticket].row
        self._release(ticket)
        if row in self._turns:
            self._turns.rotate(-self._turns.index(row))

    def _next_work(self) -> Work | None:
        """That of the first row in turn that has some. The row is left at the front."""
        for _ in range(len(self._turns)):
            if self.gave_up:
                return None
            name = self._turns[0]
            work = self._work_of(name)
            if work is not None:
                return work
            self._turns.popleft()
            if not self._ledger.plan(name).is_empty:
                self._turns.append(name)
        return None

    def _work_of(self, name: str) -> Work | None:
        while True:
            plan = self._ledger.plan(name)
            free = self._free_work(plan)
            if free and not self._opened.borrower.borrow(free[0]):
                return free[0]
            if not free and not plan.new_trials:
                return None
            if not free and not self._search(name, plan):
                return None

    def _free_work(self, plan: Plan) -> list[Work]:
        """Two rows can meet at one run. One trains it, and the other's plan follows its epochs."""
        free = []
        for work in plan.work:
            names = {slot.name for slot in work.slots}
            if not names & self._taken and not names & self._recorder.problems.keys():
                free.append(work)
        return free

    def _search(self, name: str, plan: Plan) -> bool:
        """Take the next step of a row's search. Returns whether there is one to take now."""
        search = self._ledger.manifest.variants[name].search
        assert search is not None
        self._start_the_clock(name)
        was_in_time = plan.trials and not search.is_out_of_time(plan.search_seconds)
        if was_in_time and self._log_the_clock(name, plan.trials[-1].number, only_if_over=True):
            return True
        self._prepare_to_search(name)
        if not search.by_curves:
            self._propose(name, plan)
            return True
        decisions = self._askers[name].decide(plan, self._ledger.facts.log(name))
        self._ledger.add(*decisions)
        if any(isinstance(decision, Pick) for decision in decisions):
            self._recorder.discard_paused_checkpoints(name)
        return bool(decisions)

    def _propose(self, name: str, plan: Plan) -> None:
        row = self._ledger.manifest.variants[name]
        assert row.search is not None
        chosen = self._proposers[name].propose(plan.trials)
        if chosen is None:
            most = row.search.max_params
            trials = len(plan.trials)
            self._ledger.add(UsedUp(row=name, version=row.version, trials=trials, max_params=most))
            return
        number = self._ledger.facts.log(name).next_trial()
        self._ledger.add(
            self._opened.spaces[name].proposal(number, chosen, files_read(plan.trials))
        )

    def _prepare_to_search(self, name: str) -> None:
        if name in self._askers or name in self._proposers:
            return
        variant = self._variants[name]
        if self._ledger.manifest.variants[name].by_curves:
            self._askers[name] = self._opened.asker(variant)
        else:
            self._proposers[name] = self._opened.proposer(variant)

    def _is_still_planned(self, started: _Started) -> bool:
        unfinished = {started.names[seed] for seed in started.slots}
        unfinished -= self._recorder.problems.keys()
        for work in self._ledger.plan(started.row).work:
            if any(slot.name in unfinished for slot in work.slots):
                return True
        return False

    def _release(self, ticket: Ticket) -> None:
        started = self._started.pop(ticket)
        self._self_tests.end(ticket)
        self._ledger.plan(started.row)
        for name in started.names.values():
            self._taken.discard(name)
            self._recorder.discard_spare_checkpoint(name)
            if self._ledger.facts.runs[name].status == "failed":
                self._failed_configs.add(started.work.key)

    def _start_the_clock(self, name: str) -> None:
        earlier = self._ledger.plan(name).search_seconds
        self._search_began.setdefault(name, time.monotonic() - earlier)

    def _note_the_time(self, started: _Started) -> None:
        trial = started.work.slots[0].place.trial
        if started.work.is_trial and trial is not None:
            self._log_the_clock(started.row, trial, only_if_over=False)

    def _log_the_clock(self, name: str, trial: int, only_if_over: bool) -> bool:
        """Now and then, and as soon as `search.max_hours` has passed. Returns whether it has."""
        search = self._ledger.manifest.variants[name].search
        assert search is not None
        seconds = time.monotonic() - self._search_began[name]
        is_over = search.is_out_of_time(seconds)
        logged = self._ledger.facts.log(name).seconds.get(trial)
        is_due = logged is None or seconds - logged > _CLOCK_SECONDS
        if is_over or (is_due and not only_if_over):
            self._ledger.add(Clock(row=name, trial=trial, seconds=seconds))
        return is_over


def _extreme_configs(variant: Variant) -> list[Config]:
    """Each end of the space, and its upper end with each model that is searched."""
    upper = {key: _largest(domain.extremes()) for key, domain in variant.space.items()}
    corners = [upper]
    if "model.name" in variant.space:
        corners += [upper | {"model.name": name} for name in variant.model_names]
    configs = [variant.first_config()]
    for corner in corners:
        with suppress(InputError):  # not every corner of a space is a valid config
            configs.append(variant.config(corner))
    return configs


def _largest(values: Sequence[Any]) -> Any:
    """The last, if they have no order."""
    try:
        return max(values)
    except TypeError:
        return values[-1]
