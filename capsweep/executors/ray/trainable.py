"""The Tune trainable: an actor that is given one job after another."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ray import tune
from ray.util.placement_group import PlacementGroup

from capsweep.executors.job import Job, Report, WorkerDiedError
from capsweep.executors.ray.data_transfer import WorkerInputs
from capsweep.executors.ray.error_log import ErrorLog
from capsweep.executors.watchdog import watched
from capsweep.formatting import one_line

if TYPE_CHECKING:
    from capsweep.executors.ray.train import TrainWorkers
    from capsweep.executors.worker import Worker


_Content = TypeVar("_Content")
_log = logging.getLogger(__name__)


class Payload(Generic[_Content]):
    """A value that is taken out once, so that Tune, which keeps every config and result until it
    ends, does not keep the checkpoints in them.
    """

    def __init__(self, content: _Content) -> None:
        self._content = [content]

    def __repr__(self) -> str:
        return "payload"

    def take(self) -> _Content:
        return self._content.pop()

    def discard(self) -> None:
        self._content.clear()


@dataclass(frozen=True)
class StepResult:
    """What one call of `RunTrainable.step` sends to the scheduler.

    A job's first step only gives the `log`. The second prepares, and has no report if that works.
    """

    reports: list[Report] = field(default_factory=list)
    crash: str | None = None
    retiring: bool = False  # the actor takes no further step
    group: PlacementGroup | None = None  # of Ray Train's workers
    log: ErrorLog | None = None  # for when the actor dies


class RunTrainable(tune.Trainable):
    """A step is an epoch. It trains here with one worker, and through Ray Train with more."""

    def setup(self, config: dict[str, Any], inputs: WorkerInputs) -> None:  # type: ignore[override]
        self.inputs = inputs
        self.train_workers: TrainWorkers | None = None
        self.retiring = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        job: Job = new_config["job"].take()
        self.job: Job | None = job
        self.resources = job.resources
        self.has_told_its_log = False
        self.worker: Worker | TrainWorkers | None = None
        return True

    def step(self) -> dict[str, Any]:
        if self.retiring:  # Tune reuses every actor but one whose trial ends in an error
            raise RuntimeError("this process is replaced, after the failure above")
        if not self.has_told_its_log:
            self.has_told_its_log = True
            return {"outcome": Payload(StepResult(log=ErrorLog.of_this_process()))}
        trains_here = self.resources.workers == 1  # Ray Train's workers are watched themselves
        try:
            with watched() if trains_here else nullcontext():
                outcome = self._step()
        except Exception as error:
            _log.exception("A worker is lost")
            named = "" if isinstance(error, WorkerDiedError) else f"{type(error).__name__}: "
            outcome = StepResult(crash=named + one_line(error, 600), retiring=True)
        self.retiring = outcome.retiring
        return {"outcome": Payload(outcome)}

    def cleanup(self) -> None:
        if self.train_workers is not None:
            self.train_workers.dismiss()

    def _step(self) -> StepResult:
        if self.job is not None:
            self.worker = self._begin(self.job)
            self.job = None
            reports = self.worker.prepare()
        else:
            assert self.worker is not None
            reports = self.worker.step()
        if self.train_workers is not None:  # it replaces its own workers
            return StepResult(reports, group=self.train_workers.group)
        # On a GPU, other errors too can leave a broken capture or much memory behind.
        failure = reports[-1].failure if reports else None
        on_gpu = bool(self.resources.gpus_per_worker)
        spoiled = failure is not None and (failure.poisons or (on_gpu and not failure.diverged))
        return StepResult(reports, retiring=spoiled)

    def _begin(self, job: Job) -> "Worker | TrainWorkers":
        """Imports torch here, not in `setup`, for which Tune waits."""
        if job.resources.workers == 1:
            with _no_collections():
                from capsweep.executors.worker import Worker

            return Worker(job, self.inputs.unpack(job), node=self.inputs.other_node())
        from capsweep.executors.ray.train import TrainWorkers

        if self.train_workers is None or not self.train_workers.alive:
            self.train_workers = TrainWorkers(job.resources, self.inputs)
        self.train_workers.assign(job)
        return self.train_workers


@contextmanager
def _no_collections() -> Iterator[None]:
    """Looking for garbage takes a quarter of the time of torch's import."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
