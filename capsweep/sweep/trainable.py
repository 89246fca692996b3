"""The Tune trainable: an actor that is given one job after another."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import ray
from ray import tune

from capsweep.data.splits import Splits
from capsweep.models.sources import look_in
from capsweep.sweep.bulk import on_this_node
from capsweep.sweep.session import REAL_HOME
from capsweep.training.job import Job

if TYPE_CHECKING:
    from capsweep.sweep.crew import Crew
    from capsweep.training.worker import Worker

_Content = TypeVar("_Content")


class Parcel(Generic[_Content]):
    """Carries checkpoints through Tune, which keeps every config and result until it ends."""

    def __init__(self, content: _Content) -> None:
        self._content = [content]

    def __repr__(self) -> str:
        return "parcel"

    def take(self) -> _Content:
        return self._content.pop()

    def discard(self) -> None:
        self._content.clear()


@dataclass(frozen=True)
class Supplies:
    """What every worker needs besides its job. Ray copies a data set to a node once."""

    data: Mapping[str, "ray.ObjectRef[Splits]"]
    module_roots: list[str]
    courier: Any  # serves data sets that are too large for that

    def unpack(self, job: Job) -> Splits:
        """Make this process ready for the job, and return its data."""
        if home := os.environ.get(REAL_HOME):
            os.environ["HOME"] = home
        look_in(self.module_roots)
        return on_this_node(ray.get(self.data[job.config.data.split_key]), self.courier)


class RunTrainable(tune.Trainable):
    """A step is an epoch. It trains here with one worker, and through Ray Train with more."""

    def setup(self, config: dict[str, Any], supplies: Supplies) -> None:  # type: ignore[override]
        self.supplies = supplies
        self.crew: Crew | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.job: Job | None = new_config["job"].take()
        self.worker: Worker | Crew | None = None
        return True

    def step(self) -> dict[str, Any]:
        if self.job is not None:
            self.worker, self.job = self._begin(self.job), None
        assert self.worker is not None
        return {"reports": Parcel(self.worker.step())}

    def cleanup(self) -> None:
        if self.crew is not None:
            self.crew.dismiss()

    def _begin(self, job: Job) -> "Worker | Crew":
        """Imports torch here, not in `setup`, for which Tune waits."""
        if job.resources.workers == 1:
            from capsweep.training.worker import Worker

            return Worker(job, self.supplies.unpack(job))
        from capsweep.sweep.crew import Crew

        if self.crew is None or not self.crew.alive:
            self.crew = Crew(job.resources, self.supplies)
        self.crew.assign(job)
        return self.crew
