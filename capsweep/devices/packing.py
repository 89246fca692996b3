"""`resources.pack_gpus`: how many runs a card holds, and how many steps they manage together."""

import itertools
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
from capsweep.devices.fast_paths import settle
from capsweep.devices.processes import START_SECONDS, Child, ChildError
from capsweep.devices.timing import Case, Extent, peak_bytes, stand_in, stepper, use
from capsweep.evaluation.scoring import Scorer
from capsweep.study.schema import Config, Resources

_WORTH_IT = 1.1  # more runs at once also slow each down, and leave a search less to learn from
_CROWDS = (1, 2, 4, 8, 16)
_TIMED_SECONDS = 3
_SHARE_OF_MEMORY = 0.8  # the rest is for fragments, and for a self-test at a new shape
_CONTEXT_BYTES = 2**30  # what CUDA and its libraries take in each process, unseen by torch


def runs_to_pack(
    configs: Sequence[Config], extent: Extent, resources: Resources, most: int, device: str = "cuda"
) -> int:
    """On the GPU that this process has, judged by the config that needs the most memory.

    The answer is 1 if anything cannot be measured.
    """
    if most < 2 or resources.workers > 1:  # NCCL refuses two workers on one card
        return 1
    group = WorkerGroup(torch.device(device))
    setup, cases = cache.setup(group.device), [Case(one, extent, resources) for one in configs]
    cases = list({repr(case.shape()): case for case in cases}.values())
    needs = cache.cached(
        [setup, "memory", [case.shape() for case in cases]], lambda: _measure_memory(cases, device)
    )
    if not needs:
        return 1
    case = cases[needs.index(max(needs))]
    settled = settle(case.config, extent, resources, group).resources
    # A graph keeps its memory to itself, so validation cannot reuse it.
    need = max(needs) * (2 if settled.cuda_graph else 1) + _CONTEXT_BYTES + _data_bytes(case)
    most = min(most, int(_SHARE_OF_MEMORY * _free_bytes(group.device) / need))
    if most < 2:
        return 1
    counts = sorted({runs for runs in (*_CROWDS, most) if runs <= min(most, _CROWDS[-1])})

    def measure() -> tuple[int, float]:
        crowds, rates = [(runs, resources.cpus_per_worker) for runs in counts], dict[int, float]()
        for (runs, _), rate in throughputs(replace(case, resources=settled), device, crowds):
            rates[runs] = rate
            if best_crowd(rates) < runs / 2:  # more runs have stopped paying
                break
        return best_crowd(rates), cache.YEAR if len(rates) > 1 else cache.HOUR

    return cache.cached([setup, "packing", case.shape(), settled.to_tree(), counts], measure)


def best_crowd(rates: Mapping[int, float]) -> int:
    """The fewest runs that come close to the best throughput."""
    return min((n for n in rates if rates[n] * _WORTH_IT >= max(rates.values())), default=1)


def throughputs(
    case: Case, device: str, crowds: Iterable[tuple[int, int]]
) -> Iterator[tuple[tuple[int, int], float]]:
    """Steps a second in all, for each (runs, threads a run), until a crowd is too large."""
    with ExitStack() as stack, suppress(ChildError):
        members: list[Child] = []
        for runs, threads in sorted(crowds):
            joining = [stack.enter_context(Child(_step)) for _ in range(runs - len(members))]
            for member in joining:
                member.send((case, torch.device(device)))
            for member in joining:
                member.answer(START_SECONDS)
            members += joining
            for member in members:
                member.send(threads)
            yield (runs, threads), sum(member.answer(START_SECONDS) for member in members)


def _step(orders: Iterator[Any]) -> Iterator[float]:
    """Each run has a process, as in a sweep."""
    case, device = next(orders)
    steps = 1 if device.type == "cpu" else 20
    use(case.resources)
    take = stepper(stand_in(case.config, case.extent, case.resources, device), steps)
    take()
    yield 0
    for threads in orders:
        torch.set_num_threads(threads)
        started = time.perf_counter()
        for taken in itertools.count(steps, steps):
            take()
            if (elapsed := time.perf_counter() - started) >= _TIMED_SECONDS:
                yield taken / elapsed
                break


def _measure_memory(cases: Sequence[Case], device: str) -> tuple[list[int], float]:
    needs = []
    with Child(_weigh) as child, suppress(ChildError):
        for case in cases:
            child.send((case, torch.device(device)))
            needs.append(child.answer(START_SECONDS))
        return needs, cache.YEAR
    return [], cache.HOUR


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
    side = 2 * (case.config.data.resize or case.config.data.size)
    return min(loader._LARGEST_RESIDENT, case.extent.train * case.extent.channels * side**2)


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available
