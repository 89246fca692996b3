"""What an executor needs of a study. `inline.py` is the shortest example of an executor."""

from collections.abc import Hashable
from typing import Protocol

from capsweep.data.splits import Splits
from capsweep.executors.job import Job, Report
from capsweep.study.resources import Resources
from capsweep.study.schema import Config

Ticket = Hashable  # stands for a job that has been started


class JobQueue(Protocol):
    """Gives out jobs, and takes their reports. Only the driver's thread may call it."""

    @property
    def resources(self) -> Resources:
        """What the study asks for each of these jobs."""

    @property
    def active(self) -> int:
        """The number of jobs that have started, and have not ended."""

    @property
    def finished(self) -> bool: ...

    def has_work(self) -> bool:
        """Whether `start` has a job to give now. One may come when another ends."""

    def waiting(self) -> int:
        """About how many jobs could start now, if there were room for all."""

    def most_waiting(self) -> int:
        """At least as many. It asks no sampler, which would propose before results are in."""

    def candidates(self) -> list[tuple[Config, Splits]]:
        """Configs among which the most demanding should be, with their data."""

    def start(self, resources: Resources) -> tuple[Ticket, Job]:
        """Take the next job, to be trained with these resources."""

    def report(self, ticket: Ticket, reports: list[Report]) -> bool:
        """Record an epoch. Returns whether the job goes on."""

    def crashed(self, ticket: Ticket, cause: str, to_blame: bool) -> None:
        """The job's worker hung or died. The job comes again, a few times."""

    def put_back(self, ticket: Ticket) -> None:
        """The job comes again, and goes on from its checkpoints."""
