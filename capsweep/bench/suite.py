"""Running the parts of the benchmark."""

import math
import platform
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from capsweep.bench import steps
from capsweep.bench.steps import LITERAL, OURS, Contender, Workload, forms, time_steps
from capsweep.data_parallel import WorkerGroup
from capsweep.devices.fast_paths import settle
from capsweep.devices.packing import throughputs
from capsweep.devices.timing import Case, timed
from capsweep.devices.usable import gpu_problem
from capsweep.errors import InputError, suggestion
from capsweep.evaluation.inference import predictor
from capsweep.executors.machine import local_cpus
from capsweep.messages import say
from capsweep.models.catalog import MODELS
from capsweep.models.settings import CapsuleSettings
from capsweep.study.schema import Resources

PARTS = (
    *("step", "compiled", "routing", "targets", "inference", "scaling", "augmentation"),
    *("packing", "orchestration", "table"),
)
_ROUNDS = 5
_METHODS = [
    name
    for name, model in MODELS.items()
    if issubclass(model.settings, CapsuleSettings) and model.form != "authors"  # on one backbone
]
_EXAMPLE = {"manual's example": Contender("capsweep.models.routing.example:Agreement")}
_GPU_WIDTHS, _SMALL_WIDTHS = (128, 16, 16, 16), (32, 8, 8, 8)
# What a GPU should reach: the least speed-up, and the most memory as a share or in bytes.
_OURS = {"speedup": 18, "memory_share": 0.2}
_RIVALS = {"speedup": 5, "peak_bytes": 4 * 2**30}


def run_benchmarks(
    device_name: str | None, runs: int, only: Sequence[str] = (), workload: Workload | None = None
) -> dict[str, Any]:
    """The metrics of the parts in `only`; by default, of all that can run here."""
    device = _device(device_name)
    if unknown := [part for part in only if part not in PARTS]:
        raise InputError(f"the benchmark has no part {unknown[0]}. {suggestion(unknown[0], PARTS)}")
    on_gpu, wanted = device.type == "cuda", set(only or PARTS)
    if not (only or on_gpu):
        wanted.remove("targets")  # the rivals' literal forms would take many minutes and GiB
    if compiled := "compiled" in wanted:
        wanted.add("step")
    work = workload or (Workload(_GPU_WIDTHS) if on_gpu else Workload())
    metrics = {
        "device": torch.cuda.get_device_name(device) if on_gpu else f"{platform.machine()} CPU",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "workload": asdict(work),
    }
    parts: dict[str, Callable[[], dict[str, Any]]] = {
        "step": lambda: _step(work, device, compiled),
        "routing": lambda: _routing(work, device),
        "targets": lambda: _targets(work, workload or Workload(), device),
        "inference": lambda: _inference(work, device),
        "scaling": lambda: _scaling(work, device),
        "augmentation": lambda: _augmentation(work, device),
        "packing": lambda: _packing(
            work if workload else replace(work, widths=_SMALL_WIDTHS), device
        ),
        "orchestration": lambda: _orchestration(runs),
        "table": lambda: _table(runs),
    }
    for name, part in parts.items():
        if name in wanted:
            say(f"Timing: {name}" + ", which compiles for minutes" * (name == "step" and compiled))
            try:
                metrics |= part()
            except ImportError as error:  # the last two parts need more than torch
                if only:
                    raise InputError(f"the benchmark's part {name} cannot run: {error}") from None
                say(f"Left out {name}: {error}")
    return metrics


def _step(work: Workload, device: torch.device, compiled: bool) -> dict[str, Any]:
    timings = time_steps(forms(device, compiled), work, device, _ROUNDS)
    flops, rate = steps.step_flops(work), steps.flops_a_second(device)
    return {
        "step_seconds": {name: asdict(timing) for name, timing in timings.items()},
        "speedup": timings[LITERAL].median / timings[OURS].median,
        "arithmetic": {"flops": flops, "flops_a_second": rate, "seconds": flops / rate},
    }


def _routing(work: Workload, device: torch.device) -> dict[str, Any]:
    contenders = {name: Contender(name) for name in _METHODS} | _EXAMPLE
    timings = time_steps(contenders, work, device, _ROUNDS)
    return {"routing_seconds": {name: asdict(timing) for name, timing in timings.items()}}


def _targets(ours: Workload, rivals: Workload, device: torch.device) -> dict[str, Any]:
    rows = {}
    for name in _METHODS:
        rows[name] = row = against_literal(name, ours if name == "uncertain" else rivals, device)
        if row["speedup"]:
            say(f"{name}: {row['speedup']:.1f}× its literal form")
    return {"targets": rows}


@torch.no_grad()
def _inference(work: Workload, device: torch.device) -> dict[str, Any]:
    net = Contender().run(work, device).net.eval()
    images = torch.rand(work.batch, work.channels, work.size, work.size, device=device)
    ways: dict[str, Any] = {"as trained": net, "folded": predictor(net, samples=0)}
    rounds = [
        {name: timed(lambda: way(images), device) for name, way in ways.items()}  # noqa: B023
        for _ in range(3 * _ROUNDS)
    ]
    medians = {name: statistics.median(one[name] for one in rounds) for name in ways}
    return {"inference_seconds": medians}


def _scaling(work: Workload, device: torch.device) -> dict[str, Any]:
    sizes = {
        "as above": work,
        "10× the batch": replace(work, batch=10 * work.batch),
        "10× the area": replace(work, size=round(work.size * math.sqrt(10))),
    }
    contenders = {name: Contender(workload=size) for name, size in sizes.items()}
    contenders["shared connections"] = Contender(workload=work, shared=True)
    contenders["shared, 3× the side"] = Contender(
        workload=replace(work, size=3 * work.size), shared=True
    )
    timings = time_steps(contenders, work, device, _ROUNDS)
    votes = {name: steps.votes(one.workload or work) for name, one in contenders.items()}
    return {"scaling": {n: asdict(t) | {"votes": votes[n]} for n, t in timings.items()}}


def _augmentation(work: Workload, device: torch.device) -> dict[str, Any]:
    contenders = {"shifts alone": Contender(), "every kind": Contender(augmented=True)}
    timings = time_steps(contenders, work, device, 8 * _ROUNDS)  # the difference is small
    return {"augmentation_seconds": {name: asdict(timing) for name, timing in timings.items()}}


def _packing(work: Workload, device: torch.device) -> dict[str, Any]:
    cores, on_gpu = local_cpus(), device.type == "cuda"
    counts = [runs for runs in (1, 2, 4, 8, 16) if runs <= cores]
    crowds = [(runs, 1 if on_gpu else min(cores, counts[-1]) // runs) for runs in counts]
    resources = settle(work.config(), work.extent, Resources(), WorkerGroup(device)).resources
    rates = throughputs(Case(work.config(), work.extent, resources), str(device), crowds)
    rows = [{"runs": n, "threads": t, "steps_a_second": rate} for (n, t), rate in rates]
    return {"packing": {"widths": work.widths, "crowds": rows}}


def _orchestration(runs: int) -> dict[str, Any]:
    from capsweep.bench.orchestration import cost_of_a_run

    return {"orchestration": asdict(cost_of_a_run(runs, 100 * runs))}


def _table(runs: int) -> dict[str, Any]:
    from capsweep.bench.tables import table_seconds

    return {"table": table_seconds(100 * runs)}


def _device(name: str | None) -> torch.device:
    problem = None if name == "cpu" else gpu_problem()
    gpus = 0 if problem or name == "cpu" else torch.cuda.device_count()
    known = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name is not None and name not in known:
        why = f". For a GPU: {problem}" if problem and name.startswith("cuda") else ""
        raise InputError(f"this machine has no device {name}; use {' or '.join(known)}{why}")
    return torch.device(name or ("cuda" if gpus else "cpu"))


def against_literal(model: str, work: Workload, device: torch.device) -> dict[str, Any]:
    """The literal form's metrics are `None` if it does not fit the device."""
    settled = settle(work.config(model), work.extent, Resources(), WorkerGroup(device))
    for line in settled.lines:
        say(f"{model}: {line}")
    paths = settled.resources
    form: Any = "triton" if paths.triton else "auto"
    fast = Contender(model, form, graphed=bool(paths.cuda_graph), tf32=bool(paths.tf32))
    slow = replace(fast, form="literal", graphed=False, tf32=False)
    timings = time_steps({model: fast, f"{model}, literal": slow}, work, device, rounds=3)
    ours, literal = timings.get(model), timings.get(f"{model}, literal")
    found: dict[str, Any] = {"peak_bytes": ours and ours.peak_bytes}
    found["speedup"] = ours and literal and literal.median / ours.median
    measured = ours and literal and ours.peak_bytes and literal.peak_bytes
    found["memory_share"] = found["peak_bytes"] / measured if measured else None
    target = _OURS if model == "uncertain" else _RIVALS
    met = None
    if device.type == "cuda" and all(found[key] for key in target):
        met = all(found[k] >= v if k == "speedup" else found[k] <= v for k, v in target.items())
    return found | {
        "widths": work.widths,
        "fast_paths": settled.environment["fast_paths"],
        "step": ours and asdict(ours),
        "literal": literal and asdict(literal),
        "target": target,
        "met": met,
    }
