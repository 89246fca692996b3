"""Sharing a study's verdicts on fast paths, and holding their tests to a twentieth of its time.

Jobs begin on the paths that have a verdict, and their epochs show how long the study will take.
Once it can afford a test, one job at a time is given the time for it. A job that could use a new
verdict ends after its epoch, and goes on from its checkpoints.
"""

import statistics
from collections import defaultdict, deque
from collections.abc import Sequence

from capsweep.devices.allowance import Allowance, Verdicts
from capsweep.executors.job import Report
from capsweep.executors.queue import Ticket
from capsweep.sweep.ledger import Ledger

SHARE = 1 / 20
_FIRST_TEST_SECONDS = 30  # a guess at the start of torch, CUDA and NCCL, and one comparison
_WARM_UP_SECONDS = 10  # that a worker's first epoch may have spent on CUDA's start
_EPOCHS_KEPT = 5


class SelfTests:
    """Times are those of runs, added up over the runs that train at once."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._verdicts: Verdicts = {}
        self._jobs: set[Ticket] = set()
        self._tester: Ticket | None = None
        self._is_wanted = False
        self._test_seconds: float = _FIRST_TEST_SECONDS  # what the next is expected to take
        self._spent = 0.0
        self._trained = 0.0
        self._timed_steps = 0  # the times that a job has reported an epoch
        self._epoch_seconds: dict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=_EPOCHS_KEPT)
        )

    def begin(self, ticket: Ticket, trains: bool) -> Allowance:
        """For a job that starts now."""
        self._jobs.add(ticket)
        seconds = self._affordable() if trains else 0
        if seconds:
            self._tester = ticket
        return Allowance(dict(self._verdicts), seconds, self._spent)

    def record(self, ticket: Ticket, row: str, reports: Sequence[Report], trains: bool) -> None:
        findings = reports[-1].findings
        if ticket == self._tester:
            self._tester = None
            self._spent += findings.seconds
            self._test_seconds = max(self._test_seconds, findings.seconds)
        if findings.verdicts.keys() - self._verdicts.keys():
            self._verdicts |= findings.verdicts
            self._epoch_seconds.clear()  # the pace may change
            self._timed_steps = 0
        self._is_wanted = self._is_wanted or bool(findings.lacking)
        epochs = [report.history[-1]["seconds"] for report in reports if report.history]
        if not trains or not epochs:
            return
        self._trained += sum(epochs)
        if findings.lacking & self._verdicts.keys():  # it is about to change its paths
            return
        self._timed_steps += 1
        warm_up = _WARM_UP_SECONDS if self._timed_steps <= len(self._jobs) else 0
        self._epoch_seconds[row].append(max(min(epochs) - warm_up, 0))

    def should_start_again(self, reports: Sequence[Report]) -> bool:
        """Whether the job of these reports could now have a verdict that it lacks."""
        lacking = reports[-1].findings.lacking
        return bool(lacking and (lacking & self._verdicts.keys() or self._affordable()))

    def end(self, ticket: Ticket) -> None:
        self._jobs.discard(ticket)
        if ticket == self._tester:  # it died without saying what it spent
            self._tester = None
            self._spent += self._test_seconds

    def _affordable(self) -> float:
        """The seconds that a test could have now, or 0 if they are too few."""
        if not self._is_wanted or self._tester is not None:
            return 0
        to_come = sum(self._seconds_to_come(row) for row in self._epoch_seconds)
        seconds = min(SHARE * (self._trained + to_come) - self._spent, to_come)
        return seconds if seconds >= self._test_seconds else 0

    def _seconds_to_come(self, row: str) -> float:
        """What the row plans to train, at its present pace."""
        plan = self._ledger.plan(row)
        search = self._ledger.manifest.variants[row].search
        pace = statistics.median_low(self._epoch_seconds[row])
        configs = [work.config for work in plan.work]
        configs += [trial.proposal.config for trial in plan.trials]
        a_run = pace * min((config.train.epochs for config in configs), default=0)
        seconds = a_run * plan.remaining.runs(search)
        if search and search.max_hours:
            searching = max(3600 * search.max_hours - plan.search_seconds, 0) * len(self._jobs)
            seconds = min(seconds, searching + a_run * plan.remaining.final_runs)
        for work in plan.work:
            seconds -= pace * sum(len(slot.run.history) for slot in work.slots if slot.run)
        return max(seconds, 0)
