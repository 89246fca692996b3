"""A submitted study, as Ray or Slurm lists it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from capsweep.errors import InputError

State = Literal["queued", "running", "done", "failed", "stopped"]


@dataclass(frozen=True)
class Job:
    id: str
    study: str
    state: State
    folder: str  # the study's results, as the machine that runs it names them
    submitted: float | None = None  # seconds since 1970
    message: str = ""  # what it waits for, or why it failed
    digest: str = ""  # of its submission

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


def the_same(jobs: Iterable[Job], folder: PurePath | str, digest: str) -> Job | None:
    """The unfinished job of this very study. Raises `InputError` if another has its folder."""
    for job in jobs:
        if job.ended or job.folder != str(folder):
            continue
        if job.digest == digest:
            return job
        raise InputError(
            f"{job.id} is {job.state} in {folder}, with other settings, code or data. To keep "
            f"both, add name=OTHER. To replace it, first: capsweep stop {job.id}"
        )
    return None
