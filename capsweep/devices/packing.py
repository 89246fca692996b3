"""`resources.pack_gpus`: how many runs a card holds, and how many steps they manage together."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import psutil
import torch

from capsweep.data import loader
from capsweep.data_parallel import WorkerGroup
from capsweep.devices import cache
from capsweep.devices.allowance import Allowance
from capsweep.devices.fast_paths import settle
from capsweep.devices.processes import START_SECONDS, Child, ChildError
from capsweep.devices.timing import Case, Extent, peak_bytes, stand_in, stepper, use
from capsweep.evaluation.scoring import Scorer
from capsweep.study.resources import Resources
from capsweep.study.schema import Config

_WORTH_IT = 1.1  # more runs at once also slow each down, and leave a search less to learn from
_RUNS_TRIED = (1, 2, 4, 8, 16)
_TIMED_SECONDS = 3
_SHARE_OF_MEMORY = 0.8  # the rest is for fragments, and for a self-test
_CONTEXT_BYTES = 2**30  # what CUDA and its libraries take in each process, unseen by torch


def runs_to_pack(
    configs: Sequence[Config], extent: Extent, resources: Resources, most: int, device: str = "cuda"
) -> int:
    """How many runs should share this process's GPU, by the config that needs the most memory.

    The answer is 1 if anything cannot be measured.
    """
    if most < 2 or resources.workers > 1:  # NCCL refuses two workers on one card
        return 1
    group = WorkerGroup(torch.device(device))
    setup = cache.setup(group.device)
    by_shape = {}
    for config in configs:
        case = Case(config, extent, resources)
        by_shape[repr(case.shape())] = case
    cases = list(by_shape.values())
    shapes = [case.shape() for case in cases]
    needs = cache.measured_once([setup, "memory", shapes], lambda: _measure_memory(cases, device))
    if not needs:
        return 1
    case = cases[needs.index(max(needs))]
    # Only the study can tell whether it can afford a self-test, which may yet bring it a graph.
    so_far = settle(case.config, extent, resources, group, Allowance())
    settled = so_far.resources
    may_have_a_graph = settled.cuda_graph or (
        resources.cuda_graph is None and so_far.findings.lacking
    )
    # A graph keeps its memory to itself, so validation cannot reuse it.
    need = max(needs) * (2 if may_have_a_graph else 1) + _CONTEXT_BYTES + _data_bytes(case)
    most = min(most, int(_SHARE_OF_MEMORY * _free_bytes(group.device) / need))
    if most < 2:
        return 1
    counts = [runs for runs in _RUNS_TRIED if runs < most]
    if most <= _RUNS_TRIED[-1]:
        counts.append(most)

    def measure() -> tuple[int, float]:
        loads = [(runs, resources.cpus_per_worker) for runs in counts]
        rates: dict[int, float] = {}
        for (runs, _), rate in throughputs(replace(case, resources=settled), device, loads):
            rates[runs] = rate
            if best_concurrency(rates) < runs / 2:  # more runs have stopped paying
                break
        return best_concurrency(rates), cache.YEAR if len(rates) > 1 else cache.HOUR

    return cache.measured_once([setup, "packing", case.shape(), settled.to_tree(), counts], measure)


def best_concurrency(rates: Mapping[int, float]) -> int:
    """The fewest runs at once that come close to the best throughput."""
    for runs in sorted(rates):
        if rates[runs] * _WORTH_IT >= max(rates.values()):
            return runs
    return 1


def throughputs(
    case: Case, device: str, loads: Iterable[tuple[int, int]]
) -> Iterator[tuple[tuple[int, int], float]]:
    """Steps a second in all, for each load: (runs at once, threads a run).

    It stops at the first load under which a process fails, as for lack of memory.
    """
    with ExitStack() as stack, suppress(ChildError):
        children: list[Child] = []
        for runs, threads in sorted(loads):
            joining = [stack.enter_context(Child(_step)) for _ in range(runs - len(children))]
            for child in joining:
                child.send((case, torch.device(device)))
            for child in joining:
                child.answer(START_SECONDS)
            children += joining
            for child in children:
                child.send(threads)
            yield (runs, threads), sum(child.answer(START_SECONDS) for child in children)


def _step(orders: Iterator[Any]) -> Iterator[float]:
    """One run in a process of its own. For each number of threads, it yields its steps a second."""
    case, device = next(orders)
    steps = 1 if device.type == "cpu" else 20
    use(case.resources)
    take = stepper(stand_in(case.config, case.extent, case.resources, device), steps)
    take()
    yield 0
    for threads in orders:
        torch.set_num_threads(threads)
        started = time.perf_counter()
        taken = 0
        elapsed = 0.0
        while not taken or elapsed < _TIMED_SECONDS:
            take()
            taken += steps
            elapsed = time.perf_counter() - started
        yield taken / elapsed


def _measure_memory(cases: Sequence[Case], device: str) -> tuple[list[int], float]:
    """The bytes that each case needs, or none if one fails; and how long that answer holds."""
    needs = []
    with Child(_weigh) as child:
        for case in cases:
            child.send((case, torch.device(device)))
            try:
                needs.append(child.answer(START_SECONDS))
            except ChildError:
                return [], cache.HOUR
    return needs, cache.YEAR


def _weigh(orders: Iterator[Any]) -> Iterator[int]:
    """Two steps and a validation on the plain path, which a run may always fall back to."""
    for case, device in orders:

        def work(case: Case = case, device: torch.device = device) -> None:
            run = case.run((), WorkerGroup(device))
            stepper(run, 2)()
            Scorer(run.net, run.config, run.data, run.group).validation()

        yield peak_bytes(work, device, reserved=True) or 0


def _data_bytes(case: Case) -> int:
    """The training images stay on the card, up to a limit. Their stored size is not known here."""
    height, width = case.config.data.resized_shape
    pixels = 2 * height * 2 * width
    return min(loader._LARGEST_RESIDENT, case.extent.train * case.extent.channels * pixels)


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available
