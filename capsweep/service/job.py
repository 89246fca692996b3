"""A submitted study, as Ray or Slurm lists it."""

from dataclasses import dataclass
from typing import Literal

State = Literal["queued", "running", "done", "failed", "stopped"]


@dataclass(frozen=True)
class Job:
    id: str
    study: str
    state: State
    folder: str  # the study's results, as the machine that runs it names them
    submitted: float | None = None  # seconds since 1970
    message: str = ""  # what it waits for, or why it failed

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")
