"""A Ray Train `TorchTrainer` that stays alive and is fed one run after another.

Starting one takes far longer than a small run does.
"""

import asyncio
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.util.placement_group import PlacementGroup

from capsweep.study.schema import Resources
from capsweep.sweep.capacity import bundle
from capsweep.sweep.deaths import ErrorLog, cause_of_death
from capsweep.sweep.rendezvous import Rendezvous
from capsweep.sweep.trainable import Supplies, WorkerDiedError
from capsweep.training import graphs
from capsweep.training.job import Job, Report
from capsweep.training.team import Team
from capsweep.training.worker import Worker

_STEP, _STOP = "step", "stop"
_POLL_SECONDS = 0.5


class Crew:
    """The trial's end: it gives orders and reads the reports."""

    def __init__(self, resources: Resources, supplies: Supplies) -> None:
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        self.alive = True
        self.group: PlacementGroup | None = None
        self._size = resources.workers
        self._mailbox: Any = ray.remote(num_cpus=0)(_Mailbox).remote(self._size)
        self._error: BaseException | None = None
        self._storage = tempfile.TemporaryDirectory()
        trainer = ray.train.torch.TorchTrainer(
            _serve,
            train_loop_config={"mailbox": self._mailbox, "supplies": supplies},
            torch_config=Rendezvous(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self._size,
                use_gpu=bool(resources.gpus_per_worker),
                resources_per_worker=bundle(resources),
                label_selector=supplies.selector or None,
            ),
            run_config=ray.train.RunConfig(
                name=Path(self._storage.name).name, storage_path=self._storage.name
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
                raise self._died()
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

    def _died(self) -> WorkerDiedError:
        logs = ray.get(self._mailbox.error_logs.remote())
        return WorkerDiedError(cause_of_death(self._error, logs))


class _Mailbox:
    """Every worker gets every order."""

    def __init__(self, size: int) -> None:
        self.orders: list[asyncio.Queue[Job | str]] = [asyncio.Queue() for _ in range(size)]
        self.answers: asyncio.Queue[tuple[int, list[Report]]] = asyncio.Queue()
        self.logs: dict[int, ErrorLog] = {}
        self.group: PlacementGroup | None = None

    async def arrive(self, rank: int, log: ErrorLog, group: PlacementGroup | None) -> None:
        self.logs[rank], self.group = log, group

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
            rank, answers[rank] = await self.answers.get()
            if _is_out_of_step(answers[rank]):
                return [answers[rank][-1]]
        return answers[0]


def _serve(config: dict[str, Any]) -> None:
    """What each Train worker runs."""
    mailbox, context = config["mailbox"], ray.train.get_context()
    team = Team(ray.train.torch.get_device(), context.get_world_rank(), context.get_world_size())
    supplies, group = config["supplies"], ray.util.get_current_placement_group()
    ray.get(mailbox.arrive.remote(team.rank, ErrorLog.of_this_process(), group))
    if team.device.type == "cuda":
        torch.cuda.set_device(team.device)
    try:
        _follow_orders(mailbox, supplies, team)
    finally:
        with suppress(RuntimeError):  # after a CUDA error, this process ends anyway
            graphs.release()  # NCCL cannot shut down while a captured graph lives


def _follow_orders(mailbox: Any, supplies: Supplies, team: Team) -> None:
    while (order := ray.get(mailbox.next_order.remote(team.rank))) != _STOP:
        if isinstance(order, Job):
            worker = Worker(order, supplies.unpack(order), team, supplies.other_node())
            reports = worker.prepare()
        else:
            reports = worker.step()
        ray.get(mailbox.answer.remote(team.rank, reports))
        if _is_out_of_step(reports):
            raise RuntimeError("a run failed, so the workers may be out of step")


def _is_out_of_step(reports: list[Report]) -> bool:
    """Workers diverge together, since they share their losses; other failures may hit only one."""
    failure = reports[-1].failure if reports else None
    return failure is not None and not failure.lasting
