"""Ray Train: a `TorchTrainer` that stays alive and is given one run after another.

Starting one takes far longer than a small run does.
"""

import asyncio
import os
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.util.placement_group import PlacementGroup

from capsweep import heartbeat
from capsweep.data_parallel import LostWorkerError, WorkerGroup
from capsweep.executors.job import KILLED, Job, Report, WorkerDiedError
from capsweep.executors.ray.capacity import bundle
from capsweep.executors.ray.data_transfer import WorkerInputs
from capsweep.executors.ray.error_log import ErrorLog
from capsweep.executors.ray.nodes import on_node
from capsweep.executors.ray.rendezvous import Rendezvous
from capsweep.executors.watchdog import watched
from capsweep.executors.worker import Worker
from capsweep.study.resources import Resources
from capsweep.training import cuda_graph

_STEP, _STOP = "step", "stop"
_POLL_SECONDS = 0.5
_MARGIN_SECONDS = 120
_NCCL_ADVICE = "NCCL_DEBUG=INFO says more, in ray.log; NCCL_SOCKET_IFNAME chooses the network"


def cause_of_death(error: BaseException | None, logs: Mapping[int, ErrorLog]) -> str:
    """Why the workers ended. Ray Train's `error` may name only those that lost the dead one."""
    for rank, log in sorted(logs.items()):
        cause = log.cause_of_death(f"worker {rank}")
        if cause:
            return _with_advice(cause)
    if isinstance(error, ray.train.PreemptionError):
        return "a worker's node was taken away"
    failures: dict[int, BaseException] = getattr(error, "worker_failures", {})
    if not failures:
        return _with_advice(f"the workers did not start: {_last_line(error)}")
    rank = min(failures, key=lambda rank: isinstance(failures[rank], LostWorkerError))
    failure = failures[rank]
    if hasattr(failure, "health_check_failure"):
        return f"worker {rank} died: {KILLED}"
    if isinstance(failure, LostWorkerError):
        return _with_advice(f"worker {rank} lost touch with the others: {failure}")
    return _with_advice(f"worker {rank} raised {type(failure).__name__}: {failure}")


def _last_line(error: BaseException | None) -> str:
    """Ray puts a traceback before the message, and NCCL its cause after several lines."""
    return " ".join(str(getattr(error, "controller_failure", error)).strip().splitlines()[-3:])


def _with_advice(cause: str) -> str:
    cause = " ".join(cause.split())[:450]
    return f"{cause} ({_NCCL_ADVICE})" if "nccl" in cause.lower() else cause


class TrainWorkers:
    """A trial's handle on its Ray Train workers: it gives them orders and reads their reports."""

    def __init__(self, resources: Resources, inputs: WorkerInputs) -> None:
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        # Ray Train and torch would otherwise give up on a slow start before the watchdog does.
        patience = heartbeat.OTHER_SECONDS + _MARGIN_SECONDS
        os.environ.setdefault("RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S", str(patience))
        self.alive = True
        self.group: PlacementGroup | None = None
        self._mailbox = on_node(_Mailbox, inputs.drivers_node).remote(resources.workers)
        self._error: BaseException | None = None
        self._storage = tempfile.TemporaryDirectory()
        # Workers that Ray Train restarted by itself would wait for ever for the job.
        no_restarts = ray.train.FailureConfig(max_preemption_failures=0)  # type: ignore[call-arg]
        trainer = ray.train.torch.TorchTrainer(
            _serve,
            train_loop_config={"mailbox": self._mailbox, "inputs": inputs},
            torch_config=Rendezvous(timeout_s=patience),
            scaling_config=ray.train.ScalingConfig(  # type: ignore[call-arg]  # typed as V1's
                num_workers=resources.workers,
                use_gpu=bool(resources.gpus_per_worker),
                resources_per_worker=bundle(resources),
                label_selector=inputs.selector or None,
            ),
            run_config=ray.train.RunConfig(
                name=Path(self._storage.name).name,
                storage_path=self._storage.name,
                failure_config=no_restarts,
            ),
        )
        self._thread = threading.Thread(target=self._fit, args=(trainer,), daemon=True)
        self._thread.start()

    def assign(self, job: Job) -> None:
        ray.get(self._mailbox.order.remote(job))

    def prepare(self) -> list[Report]:
        """Waits until the workers are ready for the job that was assigned."""
        reports = self._answer()
        self.group = self.group or ray.get(self._mailbox.placement.remote())
        return reports

    def step(self) -> list[Report]:
        ray.get(self._mailbox.order.remote(_STEP))
        return self._answer()

    def _answer(self) -> list[Report]:
        """The first worker's reports, or any worker's failure. Raises if a worker has died."""
        answer = self._mailbox.collect.remote()
        while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
            if not self._thread.is_alive():
                logs = ray.get(self._mailbox.error_logs.remote())
                raise WorkerDiedError(cause_of_death(self._error, logs))
        reports: list[Report] = ray.get(answer)
        if _is_out_of_step(reports):
            self.alive = False
            self._thread.join(timeout=60)
        return reports

    def dismiss(self) -> None:
        self._mailbox.order.remote(_STOP)
        self._thread.join(timeout=10)
        self._storage.cleanup()

    def _fit(self, trainer: ray.train.torch.TorchTrainer) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self._error = error


class _Mailbox:
    """Every worker gets every order."""

    def __init__(self, size: int) -> None:
        self.orders: list[asyncio.Queue[Job | str]] = [asyncio.Queue() for _ in range(size)]
        self.answers: asyncio.Queue[tuple[int, list[Report]]] = asyncio.Queue()
        self.logs: dict[int, ErrorLog] = {}
        self.group: PlacementGroup | None = None

    async def arrive(self, rank: int, log: ErrorLog, group: PlacementGroup | None) -> None:
        self.logs[rank] = log
        self.group = group

    async def error_logs(self) -> dict[int, ErrorLog]:
        return self.logs

    async def placement(self) -> PlacementGroup | None:
        return self.group

    async def order(self, order: Job | str) -> None:
        for queue in self.orders:
            queue.put_nowait(order)

    async def next_order(self, rank: int) -> Job | str:
        return await self.orders[rank].get()

    async def answer(self, rank: int, reports: list[Report]) -> None:
        self.answers.put_nowait((rank, reports))

    async def collect(self) -> list[Report]:
        """Waits for every worker, unless one fails: the others may be waiting for it."""
        answers: dict[int, list[Report]] = {}
        while len(answers) < len(self.orders):
            rank, reports = await self.answers.get()
            if _is_out_of_step(reports):
                return [reports[-1]]
            answers[rank] = reports
        return answers[0]


def _serve(config: dict[str, Any]) -> None:
    """What each Train worker runs."""
    mailbox = config["mailbox"]
    inputs = config["inputs"]
    context = ray.train.get_context()
    group = WorkerGroup(
        ray.train.torch.get_device(), context.get_world_rank(), context.get_world_size()
    )
    placement = ray.util.get_current_placement_group()
    ray.get(mailbox.arrive.remote(group.rank, ErrorLog.of_this_process(), placement))
    if group.device.type == "cuda":
        with watched():
            torch.cuda.set_device(group.device)
    try:
        _follow_orders(mailbox, inputs, group)
    finally:
        with suppress(RuntimeError):  # after a CUDA error, this process ends anyway
            cuda_graph.release()  # NCCL cannot shut down while a captured graph lives


def _follow_orders(mailbox: Any, inputs: WorkerInputs, group: WorkerGroup) -> None:
    while True:
        order = ray.get(mailbox.next_order.remote(group.rank))
        if order == _STOP:
            return
        with watched():
            if isinstance(order, Job):
                worker = Worker(order, inputs.unpack(order), group, inputs.other_node())
                reports = worker.prepare()
            else:
                reports = worker.step()
        ray.get(mailbox.answer.remote(group.rank, reports))
        if _is_out_of_step(reports):
            raise RuntimeError("a run failed, so the workers may be out of step")


def _is_out_of_step(reports: list[Report]) -> bool:
    """Workers diverge together, since they share their losses; other failures may hit only one."""
    failure = reports[-1].failure if reports else None
    return failure is not None and not failure.diverged
