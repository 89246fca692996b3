"""Trying some fast paths on this card, in a process of their own and under a time limit."""

import os
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from capsweep.data_parallel import WorkerGroup
from capsweep.devices import cache
from capsweep.devices.agreement import Comparison
from capsweep.devices.paths import Case
from capsweep.devices.processes import START_SECONDS, Child, ChildError, LostWorker, OutOfMemory
from capsweep.training import cuda_graph

LIMIT_SECONDS = 120.0  # for the fast paths, compiling included
_LIMIT_FACTOR = 10  # and as many times what the plain path took, for a large model


@dataclass(frozen=True)
class Verdict:
    """`problem` is words to follow "it". The times are of a step, measured side by side."""

    problem: str | None = None
    seconds: float | None = None
    plain_seconds: float | None = None
    holds_for: float = cache.YEAR
    follows: bool = False  # from another worker's failure

    @property
    def speedup(self) -> float:
        return self.plain_seconds / self.seconds if self.seconds and self.plain_seconds else 1.0


def self_test(case: Case, paths: Sequence[str], group: WorkerGroup) -> Verdict:
    """Every worker of the group calls this, and gets the same verdict.

    Their processes form a group of their own, so that a graph is tried with its all-reduces.
    """
    cuda_graph.release()
    if group.device.type == "cuda":
        torch.cuda.empty_cache()
    with tempfile.TemporaryDirectory() as scratch:
        order = {
            "case": case.to_json(),
            "paths": list(paths),
            "device": str(group.device),
            "group": _meeting(group, Path(scratch)) if group.size > 1 else None,
        }
        with Child(_compare) as child:
            if (verdict := _verdict(child, order)).problem:
                child.end()  # which tells the others' processes, if they wait for this one
            verdicts = group.gather(verdict)
    failures = [verdict for verdict in verdicts if verdict.problem]
    return min(failures, key=lambda one: (one.follows, one.holds_for), default=verdicts[0])


def _verdict(child: Child, order: dict[str, Any]) -> Verdict:
    """A failure that a busy machine may have caused is tried again sooner."""
    child.send(order)
    plain_seconds = None
    try:
        plain_seconds = child.answer(START_SECONDS)
        return Verdict(**child.answer(LIMIT_SECONDS + _LIMIT_FACTOR * plain_seconds))
    except ChildError as error:
        untested = plain_seconds is None
        return Verdict(
            "could not be tested, as the plain path " * untested + str(error),
            holds_for=cache.HOUR if untested or isinstance(error, OutOfMemory) else cache.DAY,
            follows=isinstance(error, LostWorker),
        )


def _meeting(group: WorkerGroup, scratch: Path) -> dict[str, Any]:
    """On one node a file; else a corner of the store through which the workers themselves met."""
    places = group.gather((socket.gethostname(), str(scratch / uuid.uuid4().hex)))
    return {
        "backend": str(dist.get_backend()),
        "rank": group.rank,
        "size": group.size,
        "name": places[0][1],
        "one_node": len({host for host, _ in places}) == 1,
    }


def _compare(orders: Iterator[Any]) -> Iterator[Any]:
    order = next(orders)
    case, group = Case.from_json(order["case"]), join(torch.device(order["device"]), order["group"])
    torch.set_num_threads(case.resources.cpus_per_worker)
    started = time.perf_counter()
    comparison = Comparison(case, order["paths"], group)
    yield time.perf_counter() - started
    if problem := next(filter(None, group.gather(comparison.disagreement())), None):
        yield {"problem": problem}
    else:
        seconds, plain_seconds = comparison.step_seconds()
        yield {"seconds": seconds, "plain_seconds": plain_seconds}
    next(orders)  # until it is ended, since the other workers' last exchange may need it


def join(device: torch.device, group: dict[str, Any] | None) -> WorkerGroup:
    """`group` has a backend, a rank, a size and a name.

    With `one_node` the name is a file's. Otherwise it marks a corner of the store at
    `$MASTER_ADDR` and `$MASTER_PORT`.
    """
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if group is None:
        return WorkerGroup(device)
    store: dist.Store
    if group["one_node"]:
        store = dist.FileStore(group["name"], group["size"])
    else:
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        server = dist.TCPStore(address, port, timeout=timedelta(seconds=START_SECONDS))
        store = dist.PrefixStore(group["name"], server)
    dist.init_process_group(
        group["backend"], store=store, rank=group["rank"], world_size=group["size"]
    )
    return WorkerGroup(device, group["rank"], group["size"])
