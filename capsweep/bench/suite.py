"""Running the parts of the benchmark."""

import math
import platform
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from capsweep.bench import steps
from capsweep.bench.features import GROUPS, time_features
from capsweep.bench.steps import LITERAL, OURS, Contender, Timing, Workload, forms, time_steps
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
from capsweep.study.resources import Resources

PARTS = (
    "step",
    "compiled",
    "routing",
    "targets",
    "inference",
    "scaling",
    "augmentation",
    "packing",
    "orchestration",
    "table",
    "features",
)
_ROUNDS = 5
_METHODS = [
    name
    for name, model in MODELS.items()
    if issubclass(model.settings, CapsuleSettings) and model.form != "authors"  # on one backbone
]
_EXAMPLE = {"manual's example": Contender("capsweep.models.routing.example:Agreement")}
_GPU_WIDTHS = (128, 16, 16, 16)
_SMALL_WIDTHS = (32, 8, 8, 8)
# What a GPU should reach: the least speed-up, and the most memory as a share or in bytes.
_OURS = {"speedup": 18, "memory_share": 0.2}
_RIVALS = {"speedup": 5, "peak_bytes": 4 * 2**30}


def run_benchmarks(
    device_name: str | None,
    runs: int,
    only: Sequence[str] = (),
    workload: Workload | None = None,
    features: Sequence[str] = (),
) -> dict[str, Any]:
    """The metrics of the parts in `only`; by default, of all that can run here.

    `features` names some groups of the part `features`, and so asks for that part.
    """
    device = _device(device_name)
    for name in features:
        if name not in GROUPS:
            raise InputError(f"the benchmark has no feature {name}. {suggestion(name, GROUPS)}")
    if features:
        only = [*only, "features"]
    for name in only:
        if name not in PARTS:
            raise InputError(f"the benchmark has no part {name}. {suggestion(name, PARTS)}")
    on_gpu = device.type == "cuda"
    wanted = set(only or PARTS)
    if not (only or on_gpu):
        wanted.remove("targets")  # the rivals' literal forms would take many minutes and GiB
    compiled = "compiled" in wanted
    if compiled:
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
        "features": lambda: {"features": time_features(features or list(GROUPS))},
    }
    for name, part in parts.items():
        if name not in wanted:
            continue
        warning = ", which compiles for minutes" if name == "step" and compiled else ""
        say(f"Timing: {name}{warning}")
        try:
            metrics |= part()
        except ImportError as error:  # the last three parts need more than torch
            if only:
                raise InputError(f"the benchmark's part {name} cannot run: {error}") from None
            say(f"Left out {name}: {error}")
    return metrics


def _as_json(timings: dict[str, Timing]) -> dict[str, Any]:
    return {name: asdict(timing) for name, timing in timings.items()}


def _step(work: Workload, device: torch.device, compiled: bool) -> dict[str, Any]:
    timings = time_steps(forms(device, compiled), work, device, _ROUNDS)
    flops = steps.step_flops(work)
    rate = steps.flops_a_second(device)
    return {
        "step_seconds": _as_json(timings),
        "speedup": timings[LITERAL].median / timings[OURS].median,
        "arithmetic": {"flops": flops, "flops_a_second": rate, "seconds": flops / rate},
    }


def _routing(work: Workload, device: torch.device) -> dict[str, Any]:
    contenders = {name: Contender(name) for name in _METHODS} | _EXAMPLE
    timings = time_steps(contenders, work, device, _ROUNDS)
    return {"routing_seconds": _as_json(timings)}


def _targets(ours: Workload, rivals: Workload, device: torch.device) -> dict[str, Any]:
    rows = {}
    for name in _METHODS:
        row = against_literal(name, ours if name == "uncertain" else rivals, device)
        rows[name] = row
        if row["speedup"]:
            say(f"{name}: {row['speedup']:.1f}× its literal form")
    return {"targets": rows}


@torch.no_grad()
def _inference(work: Workload, device: torch.device) -> dict[str, Any]:
    net = Contender().run(work, device).net.eval()
    images = torch.rand(work.batch, work.channels, work.size, work.size, device=device)
    ways: dict[str, Any] = {"as trained": net, "folded": predictor(net, samples=0)}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(3 * _ROUNDS):
        for name, way in ways.items():
            seconds[name].append(timed(partial(way, images), device))
    medians = {name: statistics.median(times) for name, times in seconds.items()}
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
    rows = _as_json(time_steps(contenders, work, device, _ROUNDS))
    for name, row in rows.items():
        row["votes"] = steps.votes(contenders[name].workload or work)
    return {"scaling": rows}


def _augmentation(work: Workload, device: torch.device) -> dict[str, Any]:
    contenders = {"shifts alone": Contender(), "every kind": Contender(augmented=True)}
    timings = time_steps(contenders, work, device, 8 * _ROUNDS)  # the difference is small
    return {"augmentation_seconds": _as_json(timings)}


def _packing(work: Workload, device: torch.device) -> dict[str, Any]:
    cores = local_cpus()
    counts = [runs for runs in (1, 2, 4, 8, 16) if runs <= cores]
    loads = []
    for runs in counts:
        threads = 1 if device.type == "cuda" else counts[-1] // runs
        loads.append((runs, threads))
    resources = settle(work.config(), work.extent, Resources(), WorkerGroup(device)).resources
    case = Case(work.config(), work.extent, resources)
    rows = []
    for (runs, threads), rate in throughputs(case, str(device), loads):
        rows.append({"runs": runs, "threads": threads, "steps_a_second": rate})
    return {"packing": {"widths": work.widths, "loads": rows}}


def _orchestration(runs: int) -> dict[str, Any]:
    from capsweep.bench.orchestration import cost_of_a_run

    return {"orchestration": asdict(cost_of_a_run(runs, 100 * runs))}


def _table(runs: int) -> dict[str, Any]:
    from capsweep.bench.tables import table_seconds

    return {"table": table_seconds(100 * runs)}


def _device(name: str | None) -> torch.device:
    problem = None if name == "cpu" else gpu_problem()
    gpus = 0 if problem or name == "cpu" else torch.cuda.device_count()
    known = ["cpu"]
    if gpus:
        known.append("cuda")
        known += [f"cuda:{index}" for index in range(gpus)]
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
    ours = timings.get(model)
    literal = timings.get(f"{model}, literal")
    found: dict[str, Any] = {"peak_bytes": None, "speedup": None, "memory_share": None}
    if ours:
        found["peak_bytes"] = ours.peak_bytes
    if ours and literal:
        found["speedup"] = literal.median / ours.median
        if ours.peak_bytes and literal.peak_bytes:
            found["memory_share"] = ours.peak_bytes / literal.peak_bytes
    target = _OURS if model == "uncertain" else _RIVALS
    return found | {
        "widths": work.widths,
        "fast_paths": settled.environment["fast_paths"],
        "step": asdict(ours) if ours else None,
        "literal": asdict(literal) if literal else None,
        "target": target,
        "met": _is_met(target, found) if device.type == "cuda" else None,
    }


def _is_met(target: Mapping[str, float], found: Mapping[str, Any]) -> bool | None:
    """`None` if a figure could not be measured."""
    if not all(found[key] for key in target):
        return None
    for key, limit in target.items():
        is_missed = found[key] < limit if key == "speedup" else found[key] > limit
        if is_missed:
            return False
    return True
