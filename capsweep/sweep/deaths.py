"""Finding out why one of Ray Train's workers died."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsweep.training.job import KILLED

_TAIL_BYTES = 2**16
_READ_SECONDS = 30
_UNCAUGHT = "what():"  # how C++ begins an uncaught exception's message
_NCCL_ADVICE = "NCCL_DEBUG=INFO says more, in ray.log; NCCL_SOCKET_IFNAME chooses the network"


@dataclass(frozen=True)
class ErrorLog:
    """Where a worker's stderr goes. NCCL's watchdog aborts a process, and says why only there."""

    node: str
    path: str

    @classmethod
    def of_this_process(cls) -> Self:
        path = ray._private.worker.global_worker.get_err_file_path()
        return cls(ray.get_runtime_context().get_node_id(), path)

    def last_words(self) -> str | None:
        if self.node == ray.get_runtime_context().get_node_id():
            return _uncaught_exception(self.path)
        read: Any = ray.remote(_uncaught_exception)
        there = NodeAffinitySchedulingStrategy(self.node, soft=False)
        with suppress(ray.exceptions.RayError):  # the node may be gone
            answer = read.options(num_cpus=0, scheduling_strategy=there).remote(self.path)
            words: str | None = ray.get(answer, timeout=_READ_SECONDS)
            return words
        return None


def cause_of_death(error: BaseException | None, logs: Mapping[int, ErrorLog]) -> str:
    """`error` is Ray Train's. It may tell only of the workers that lost touch with the dead one."""
    from capsweep.training.team import LostWorkerError  # a task that reads a log needs no torch

    for rank, log in sorted(logs.items()):
        if words := log.last_words():
            return _with_advice(f"worker {rank} aborted: {words}")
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


def _uncaught_exception(path: str) -> str | None:
    found = words = ""
    with suppress(OSError), Path(path).open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        _, found, words = file.read().decode(errors="replace").rpartition(_UNCAUGHT)
    return words.partition("Exception raised from")[0].strip() if found else None
