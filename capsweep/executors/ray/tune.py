"""Ray Tune: each job is a trial, which a scheduler starts, continues or stops."""

import math
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.error import TuneError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup, remove_placement_group

from capsweep.data.splits import Splits
from capsweep.executors.job import KILLED, OUT_OF_MEMORY
from capsweep.executors.queue import JobQueue, Ticket
from capsweep.executors.ray import private
from capsweep.executors.ray.capacity import Capacity, bundle
from capsweep.executors.ray.claims import sharing
from capsweep.executors.ray.data_transfer import WorkerInputs, for_shipping, start_file_server
from capsweep.executors.ray.error_log import ErrorLog
from capsweep.executors.ray.nodes import GpuNodes, only
from capsweep.executors.ray.trainable import Payload, RunTrainable, StepResult
from capsweep.executors.ray.workplace import Workplace
from capsweep.executors.sharing.share import Share
from capsweep.user_code import Sources

_IDLE_SECONDS = 120  # after which a waiting worker is let go, so that a cluster can shrink
_SHARED_IDLE_SECONDS = 10  # or so that another study can have its room
_GRACE_SECONDS = 1  # lets a handover, or the next stage, get under way
_CHECK_SECONDS = 1  # for waiting work


def run_with_tune(
    queue: JobQueue, data: Mapping[str, Splits], sources: list[Sources], joined: bool
) -> None:
    """Returns when the queue is finished."""
    workplace = Workplace.of_the_driver(sources)
    shipped = {key: for_shipping(splits) for key, splits in data.items()}
    stored = {key: ray.put(splits) for key, splits in shipped.items()}
    here = ray.get_runtime_context().get_node_id()
    inputs = WorkerInputs(stored, workplace, start_file_server(shipped), here)
    gpu_nodes = GpuNodes()
    ceiling = math.inf  # on the runs that share a GPU
    with sharing(joined) as share:
        while not queue.finished:  # again whenever the capacity is outdated
            capacity = Capacity(queue.resources, joined, gpu_nodes)
            if not capacity.wait_for_slots(queue.waiting):
                continue
            if capacity.resources.gpus_per_worker and _wait_for_a_turn(queue, capacity, share):
                capacity.ask_for_share(share, 1, held=1)
                capacity.pack(workplace, queue.candidates(), queue.waiting(), ceiling)
            while not queue.finished and _wait_for_a_turn(queue, capacity, share):
                _tune(queue, capacity, replace(inputs, selector=capacity.selector), share)
            ceiling = min(ceiling, capacity.ceiling)


def _wait_for_a_turn(queue: JobQueue, capacity: Capacity, share: Share) -> bool:
    """Returns `False` if the capacity becomes outdated first."""
    try:
        while True:
            capacity.has_room(0)
            if capacity.outdated:
                return False
            capacity.ask_for_share(share, max(queue.most_waiting(), 1), held=0)
            if share.room:
                return True
            capacity.ask_for_more(0, queue.most_waiting, share.allowed)
            time.sleep(_CHECK_SECONDS)
    finally:
        capacity.withdraw()


def needs_of_a_trial(capacity: Capacity, drivers_node: str) -> tune.PlacementGroupFactory:
    """With several workers a trial only directs them, and must not take what they need.

    It stays beside the driver, since other nodes may be taken away. Ray Train's controller and
    its helpers start where the trial is.
    """
    if capacity.resources.workers > 1:
        selectors = [only(drivers_node)]
        return tune.PlacementGroupFactory([{"memory": 2.0**20}], bundle_label_selector=selectors)
    bundles = [bundle(capacity.resources)]
    if capacity.selector:
        return tune.PlacementGroupFactory(bundles, bundle_label_selector=[capacity.selector])
    return tune.PlacementGroupFactory(bundles)


def _tune(queue: JobQueue, capacity: Capacity, inputs: WorkerInputs, share: Share) -> None:
    needs = needs_of_a_trial(capacity, inputs.drivers_node)
    trainable = tune.with_parameters(RunTrainable, inputs=inputs)
    scheduler = TuneScheduler(queue, capacity, share)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        tuner = tune.Tuner(
            tune.with_resources(trainable, needs),
            tune_config=tune.TuneConfig(
                search_alg=QueueSearcher(scheduler),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(storage).name,
                storage_path=storage,
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # a notebook's would clear the cell's output
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except TuneError as error:
            cause: BaseException = error  # what the queue raised, such as a full disk's error
            while isinstance(cause, TuneError) and cause.__context__ is not None:
                cause = cause.__context__
            raise cause from None
        finally:
            capacity.withdraw()


class TuneScheduler(FIFOScheduler):
    """Passes reports to the queue, and hands a finished trial's actor to the next.

    Tune keeps only one spare actor, so between stages it would drop the others. A finished
    trial is therefore left idle, and stopped at the moment when a new one can take its actor.
    """

    def __init__(self, queue: JobQueue, capacity: Capacity, share: Share) -> None:
        super().__init__()
        self.queue = queue
        self.capacity = capacity
        self.share = share
        self.turn_is_over = False
        self.tickets: dict[str, Ticket] = {}
        self.idle: deque[tuple[Trial, float]] = deque()
        self.handing_over = False  # a new trial waits for an idle one's actor
        self.last_release = 0.0
        self.logs: dict[Trial, ErrorLog] = {}
        self.groups: dict[Trial, PlacementGroup] = {}
        self.last_request = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings, but a study never resumes from them

    def next_config(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._finished():
            return Searcher.FINISHED
        has_room = self.capacity.has_room(self.queue.active)
        self._ask_for_room()
        is_in_share = self.queue.active < self.share.room
        if self.handing_over or not has_room or not is_in_share or not self.queue.has_work():
            return None
        self.tickets[trial_id], job = self.queue.start(self.capacity.resources)
        self.handing_over = bool(self.idle)
        return {"job": Payload(job)}

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune calls this on every turn of its loop, after asking for new trials."""
        self._ask_for_room()
        while self.idle and (
            self.handing_over or self._finished() or self._idle_too_long(tune_controller)
        ):
            trial, _ = self.idle.popleft()
            tune_controller.stop_trial(trial)
            if not self.handing_over and not self._finished():
                private.drop_spare_actors(tune_controller, force_all=True)
            self.handing_over = False
            self.last_release = time.monotonic()
        return None

    def _ask_for_room(self) -> None:
        if time.monotonic() - self.last_request < _CHECK_SECONDS or self.turn_is_over:
            return
        self.last_request = time.monotonic()
        active = self.queue.active
        wanted = max(active + self.queue.most_waiting(), 1)
        self.capacity.ask_for_share(self.share, wanted, held=self._held())
        self.capacity.ask_for_more(active, self.queue.waiting, self.share.allowed)

    def _held(self) -> int:
        """A trial that takes over an idle one's actor needs no room of its own."""
        return self.queue.active + len(self.idle) - int(self.handing_over)

    def _finished(self) -> bool:
        if self.queue.active:
            return False
        if not self.share.room:
            self.turn_is_over = True  # Tune's searcher cannot take back that it has finished
        return self.turn_is_over or self.capacity.outdated or self.queue.finished

    def _idle_too_long(self, tune_controller: Any) -> bool:
        """A lost node, or another job, can leave a trial in need of an idle one's room."""
        now = time.monotonic()
        _, since = self.idle[0]
        if now - max(since, self.last_release) < _GRACE_SECONDS:
            return False
        return (
            now - since > (_IDLE_SECONDS if self.share.is_alone else _SHARED_IDLE_SECONDS)
            or self._held() > min(self.capacity.slots, self.share.allowed)
            or any(trial.status == Trial.PENDING for trial in tune_controller.get_live_trials())
        )

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        trial.config["job"].discard()
        outcome: StepResult = result["outcome"].take()
        if outcome.log is not None:
            self.logs[trial] = outcome.log
        if outcome.group is not None:
            self.groups[trial] = outcome.group
        if outcome.reports or self.capacity.resources.workers == 1 or outcome.group is not None:
            self.share.note_progress()
        ticket = self.tickets.pop(trial.trial_id)
        failure = outcome.reports[-1].failure if outcome.reports else None
        if failure and failure.is_lack_of_memory and self.capacity.packed > 1:
            self._make_room_for(ticket)
        elif outcome.crash is not None:
            self.queue.crashed(ticket, outcome.crash, to_blame=True)
        elif not outcome.reports or self.queue.report(ticket, outcome.reports):
            makes_way = bool(outcome.reports) and self.queue.active > self.share.allowed
            if not outcome.retiring and not self.capacity.outdated and not makes_way:
                self.tickets[trial.trial_id] = ticket
                return self.CONTINUE
            self.queue.put_back(ticket)
        if outcome.retiring:
            return self.CONTINUE
        self.groups.pop(trial, None)
        self.logs.pop(trial, None)
        self.idle.append((trial, time.monotonic()))
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self.idle = deque(entry for entry in self.idle if entry[0] is not trial)
        if not self.idle:
            self.handing_over = False
        log = self.logs.pop(trial, None)
        group = self.groups.pop(trial, None)
        if group is not None:
            remove_placement_group(group)  # Ray Train frees it only where the dashboard runs
        ticket = self.tickets.pop(trial.trial_id, None)
        if ticket is None:
            return
        cause = _cause(trial, log)
        if cause == OUT_OF_MEMORY and self.capacity.packed > 1:
            self._make_room_for(ticket)
        else:  # a pending trial was handed an actor that had already died
            self.queue.crashed(ticket, cause, to_blame=trial.status != Trial.PENDING)

    def _make_room_for(self, ticket: Ticket) -> None:
        """A run is to blame for a lack of memory only when it has the share that was asked for."""
        self.capacity.share_less()
        self.queue.put_back(ticket)


class QueueSearcher(Searcher):
    """Optuna's proposals reach Tune through the queue, beside the finalists and final runs."""

    def __init__(self, scheduler: TuneScheduler) -> None:
        super().__init__()
        self.scheduler = scheduler

    def suggest(self, trial_id: str) -> Any:
        return self.scheduler.next_config(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already told the queue."""


def _cause(trial: Trial, log: ErrorLog | None) -> str:
    """The cause of an actor's death, from the text that Tune has written down."""
    text = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
    if "running low on memory" in text or "OutOfMemoryError" in text:
        return OUT_OF_MEMORY
    if log is None:
        return KILLED
    return log.cause_of_death("it") or KILLED
