"""Each routing method as a study gets it, beside its own eager literal form."""

import sys
from dataclasses import asdict, replace
from typing import Any

import torch

from capsweep.bench.steps import Contender, Workload, time_steps
from capsweep.data_parallel import WorkerGroup
from capsweep.devices.fast_paths import settle
from capsweep.study.schema import Resources

# What a GPU should reach: the least speed-up, and the most memory as a share or in bytes.
_OURS = {"speedup": 18, "memory_share": 0.2}
_RIVALS = {"speedup": 5, "peak_bytes": 4 * 2**30}
_ROUNDS = 3


def against_literal(model: str, work: Workload, device: torch.device) -> dict[str, Any]:
    """The literal form's metrics are `None` if it does not fit the device."""
    settled = settle(work.config(model), work.extent, Resources(), WorkerGroup(device))
    for line in settled.lines:
        print(f"{model}: {line}", file=sys.stderr)
    paths = settled.resources
    form: Any = "triton" if paths.triton else "auto"
    fast = Contender(model, form, graphed=bool(paths.cuda_graph), tf32=bool(paths.tf32))
    slow = replace(fast, form="literal", graphed=False, tf32=False)
    timings = time_steps({model: fast, f"{model}, literal": slow}, work, device, _ROUNDS)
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
