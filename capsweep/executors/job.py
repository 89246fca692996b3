"""What the driver asks of a worker, and what comes back. Needs no torch."""

from dataclasses import dataclass, field

from capsweep.devices.allowance import Allowance, Findings
from capsweep.records.record import TestResults
from capsweep.study.resources import Resources
from capsweep.study.schema import Config

OUT_OF_MEMORY = "out of memory; lower train.batch_size, model.widths or resources.parallel_runs"
KILLED = f"it was killed or lost its node, or ran {OUT_OF_MEMORY}"


@dataclass(frozen=True)
class Job:
    """One config, to be trained with each of some seeds, all advancing epoch by epoch."""

    config: Config
    checkpoints: dict[int, bytes | None] = field(repr=False)  # by seed; `None` starts afresh
    final: bool  # the finished model is kept
    test_sets: list[str]  # and scored on these
    resources: Resources
    initial: bytes | None = field(default=None, repr=False)  # the model of `train.init_from`
    plain: frozenset[int] = frozenset()  # the seeds for which `auto` turns no fast path on
    deaths: int = 0  # of its workers, since the last epoch that ended
    allowance: Allowance = field(default_factory=Allowance)  # for self-tests of the fast paths


@dataclass(frozen=True)
class Failure:
    """A run that has `diverged` would do so again, with the same config, seed and paths.

    After one that `poisons` its process, as a CUDA error does, nothing can be trained there.
    """

    cause: str
    diverged: bool = False
    trace: str = ""
    poisons: bool = False

    @property
    def is_lack_of_memory(self) -> bool:
        """CUDA and its libraries have their own words for it."""
        return "out of memory" in self.cause or "ALLOC_FAILED" in self.cause


@dataclass(frozen=True)
class Report:
    """One seed's state after an epoch, or its failure."""

    seed: int
    history: list[dict[str, float]] = field(default_factory=list)
    finished: bool = False
    params: int | None = None
    tests: dict[str, TestResults] = field(default_factory=dict)  # by set
    read: dict[str, str] = field(default_factory=dict)  # see `reads.files_read`
    environment: dict[str, str] = field(default_factory=dict)
    checkpoint: bytes | None = field(default=None, repr=False)
    pictures: dict[str, bytes] = field(default_factory=dict, repr=False)
    failure: Failure | None = None
    notes: list[str] = field(default_factory=list)  # on what a user's model defines in vain
    lines: list[str] = field(default_factory=list)  # on the device; the user is shown each once
    findings: Findings = field(default_factory=Findings)  # of the job's self-tests


class WorkerDiedError(RuntimeError):
    """Its message is the cause, as the user should see it."""
