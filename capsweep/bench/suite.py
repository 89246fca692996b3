"""Running the benchmarks and laying out their figures."""

import json
import platform
import sys
from dataclasses import asdict
from typing import Any

import torch

from capsweep.bench.orchestration import cost_of_a_run
from capsweep.bench.steps import Workload, time_forms
from capsweep.errors import InputError
from capsweep.report.grid import Grid
from capsweep.spelling import count, spell

_ROUNDS = 5


def run_benchmarks(device_name: str | None, runs: int, as_json: bool) -> str:
    device, workload = _device(device_name), Workload()
    print(f"Timing training steps on {device}", file=sys.stderr)
    timings = time_forms(workload, device, _ROUNDS)
    print(f"Timing a search of {runs} tiny runs", file=sys.stderr)
    on_gpu = device.type == "cuda"
    figures = {
        "device": torch.cuda.get_device_name(device) if on_gpu else f"{platform.machine()} CPU",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "workload": asdict(workload),
        "step_seconds": {name: asdict(timing) for name, timing in timings.items()},
        "speedup": timings["literal"].median / timings["vote-free"].median,
        "orchestration": asdict(cost_of_a_run(runs)),
    }
    return json.dumps(figures, indent=2) + "\n" if as_json else as_text(figures)


def as_text(figures: dict[str, Any]) -> str:
    work, steps, cost = figures["workload"], figures["step_seconds"], figures["orchestration"]
    rows = [
        [
            name,
            f"{1000 * timing['median']:,.1f}",
            f"{1000 * timing['fastest']:,.1f} to {1000 * timing['slowest']:,.1f}",
            f"{steps['literal']['median'] / timing['median']:.1f}×",
        ]
        for name, timing in steps.items()
    ]
    return (
        f"A training step of widths {spell(work['widths'])} at batch {work['batch']} on "
        f"{work['size']}×{work['size']}×{work['channels']}\n"
        f"{figures['device']}, {count(figures['threads'], 'thread')}, torch {figures['torch']}\n\n"
        + Grid(["form", "median ms", "range", "against literal"], rows).text()
        + f"\nIn a search of {cost['runs']} runs, one more adds {cost['seconds']:.3f} s of "
        f"orchestration and {cost['driver_cpu_seconds']:.3f} s of the driver's CPU.\n"
    )


def _device(name: str | None) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    known = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name is not None and name not in known:
        raise InputError(f"this machine has no device {name}; use {' or '.join(known)}")
    return torch.device(name or ("cuda" if gpus else "cpu"))
