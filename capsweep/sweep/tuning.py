"""Carrying out a plan with Ray Tune: each task is a Tune trial."""

import tempfile
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.error import TuneError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from capsweep.data.splits import Splits
from capsweep.models.sources import Sources
from capsweep.sweep.bulk import for_shipping, start_courier
from capsweep.sweep.capacity import Capacity, bundle
from capsweep.sweep.plan import Plan
from capsweep.sweep.task import Task
from capsweep.sweep.trainable import Parcel, RunTrainable, Supplies
from capsweep.training.job import OUT_OF_MEMORY

_IDLE_SECONDS = 120  # after which a waiting worker is let go, so that a cluster can shrink
_GRACE_SECONDS = 1  # lets a handover, or the next stage, get under way


def run_with_tune(
    plan: Plan, data: Mapping[str, Splits], sources: list[Sources], joined: bool
) -> None:
    """Returns when the plan is finished."""
    capacity = Capacity(plan.resources, joined, plan.ledger.view.say)
    if capacity.resources.pack_gpus and capacity.resources.gpus_per_worker:
        capacity.pack(*plan.largest_config())
    # A trial with several workers only directs them, and must not take what they need.
    needs = bundle(capacity.resources) if plan.resources.workers == 1 else {"memory": 2.0**20}
    module_roots = sorted({str(own.root) for own in sources})
    shipped = {key: for_shipping(splits) for key, splits in data.items()}
    stored = {key: ray.put(splits) for key, splits in shipped.items()}
    supplies = Supplies(stored, module_roots, start_courier(shipped))
    trainable = tune.with_parameters(RunTrainable, supplies=supplies)
    scheduler = _Scheduler(plan, capacity)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        tuner = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([needs])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(scheduler),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(storage).name,
                storage_path=storage,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except TuneError as error:
            raise _unwrapped(error) from None
        finally:
            capacity.withdraw()


def _unwrapped(error: BaseException) -> BaseException:
    """Tune wraps what the plan raises, such as a full disk's error, which callers must see."""
    while isinstance(error, TuneError) and error.__context__ is not None:
        error = error.__context__
    return error


class _Scheduler(FIFOScheduler):
    """Passes reports to the plan, and hands a finished trial's actor to the next.

    Tune keeps only one spare actor, so between stages it would drop the others. A finished
    trial is therefore left idle, and stopped at the moment when a new one can take its actor.
    """

    def __init__(self, plan: Plan, capacity: Capacity) -> None:
        super().__init__()
        self.plan, self.capacity = plan, capacity
        self.tasks: dict[str, Task] = {}
        self.idle: deque[tuple[Trial, float]] = deque()
        self.handing_over, self.last_release = False, 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings, but a study never resumes from them

    def next_config(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.plan.finished:
            return Searcher.FINISHED
        if self.handing_over or not self.capacity.has_room(self.plan.active):
            self.capacity.ask_for_more(self.plan.active, self.plan.has_work)
            return None
        self.capacity.withdraw()
        if not self.plan.has_work():
            return None
        self.tasks[trial_id], job = self.plan.start(self.capacity.resources)
        self.handing_over = bool(self.idle)
        return {"job": Parcel(job)}

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune calls this on every turn of its loop, after asking for new trials."""
        while self.idle and (
            self.handing_over or self.plan.finished or self._idle_too_long(tune_controller)
        ):
            tune_controller.stop_trial(self.idle.popleft()[0])
            self.handing_over, self.last_release = False, time.monotonic()
        return None

    def _idle_too_long(self, tune_controller: Any) -> bool:
        """A lost node, or another job, can leave a trial in need of an idle one's room."""
        now, since = time.monotonic(), self.idle[0][1]
        if now - max(since, self.last_release) < _GRACE_SECONDS:
            return False
        return (
            now - since > _IDLE_SECONDS
            or self.plan.active + len(self.idle) > self.capacity.slots
            or any(trial.status == Trial.PENDING for trial in tune_controller.get_live_trials())
        )

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        trial.config["job"].discard()
        if self.plan.report(self.tasks[trial.trial_id], result["reports"].take()):
            return self.CONTINUE
        del self.tasks[trial.trial_id]
        self.idle.append((trial, time.monotonic()))
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self.idle = deque(entry for entry in self.idle if entry[0] is not trial)
        self.handing_over = self.handing_over and bool(self.idle)
        if (task := self.tasks.pop(trial.trial_id, None)) is not None:
            # A pending trial was handed an actor that had already died.
            self.plan.crashed(task, _cause(trial), to_blame=trial.status != Trial.PENDING)


class _Searcher(Searcher):
    """Optuna's proposals reach Tune through the plan, beside the finalists and final runs."""

    def __init__(self, scheduler: _Scheduler) -> None:
        super().__init__()
        self.scheduler = scheduler

    def suggest(self, trial_id: str) -> Any:
        return self.scheduler.next_config(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already told the plan."""


def _cause(trial: Trial) -> str:
    error = trial.get_error()
    text = str(error or "")
    if "running low on memory" in text or "OutOfMemoryError" in text:
        return OUT_OF_MEMORY
    return f"it was killed or lost its node, or ran {OUT_OF_MEMORY}"
