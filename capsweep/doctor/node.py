"""Examining the machine that this process is on. Needs torch, but not Ray, Optuna or MLflow."""

import platform
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs
import psutil
import torch

from capsweep.data_parallel import WorkerGroup
from capsweep.devices import cache, usable
from capsweep.devices.fast_paths import Paths, choose, unsuited
from capsweep.devices.packing import runs_to_pack
from capsweep.devices.paths import with_paths
from capsweep.devices.self_test import Verdict, self_test
from capsweep.doctor import checks as storage
from capsweep.doctor import probes
from capsweep.doctor.checks import Result, check, line, step_time
from capsweep.formatting import count
from capsweep.provenance import code_version, library_versions
from capsweep.sweep.machine import local_cpus

_NEEDED = ("ray", "optuna", "mlflow")
_MOST_PACKED = 4
ALL_REDUCE_FIX = "runs with one worker do not need it. NCCL_DEBUG=INFO makes NCCL say more"


def examine(counted: float | None = None, say: Callable[[str], None] = print) -> dict[str, Any]:
    """`counted` is how many GPUs Ray has on this node, if it is part of a cluster."""
    cache.forget()  # so that the next study, too, tries again what has been fixed
    problem = usable.gpu_problem()
    gpus = 0 if problem or counted == 0 else torch.cuda.device_count()
    device = torch.device("cuda:0" if gpus else "cpu")
    versions = {key.removeprefix("version."): v for key, v in library_versions().items()}
    versions |= code_version() | {"driver": usable.driver()}  # type: ignore[assignment]
    versions |= {key: v for key, v in cache.setup(device).items() if key in ("cuda", "triton")}
    tests: dict[str, Callable[[], Result]] = {
        "libraries": partial(_libraries, versions),
        "device": partial(_device, problem, counted, gpus),
        "C kernel": probes.c_kernel,
        "plain step": partial(probes.plain_step, str(device)),
    }
    checks = []
    for name, test in tests.items():
        say(f"Checking: {name}")
        checks.append(check(name, test, "warning" if gpus and name == "C kernel" else "failed"))
    paths: list[str] = []
    if not gpus:
        checks.append(line("fast paths", "ok", "cuda_graph, triton, tf32 and pack_gpus need a GPU"))
    elif checks[-1]["status"] == "ok":
        paths, verdicts = fast_paths(device, say)
        say("Checking: pack_gpus")
        checks += [*verdicts, check("pack_gpus", partial(_packing, paths, gpus), "warning")]
    say("Checking: all-reduce")
    checks.append(check("all-reduce", partial(_all_reduce, gpus), "warning"))
    if checks[-1]["status"] == "warning":
        checks[-1]["detail"] += f"; {ALL_REDUCE_FIX}"
    checks.append(check("temporary files", _temporary))
    checks.append(check("cache", _cache))
    return {
        "name": socket.gethostname(),
        "system": platform.platform(),
        "cpus": local_cpus(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": [_card(index) for index in range(gpus)],
        "versions": {name: version for name, version in versions.items() if version},
        "trains_on": usable.device_name(device),
        "fast_paths": paths,
        "checks": checks,
    }


def fast_paths(
    device: torch.device, say: Callable[[str], None]
) -> tuple[list[str], list[dict[str, Any]]]:
    """Those that a study of the default model would use, and a line for each test."""
    case, lines = probes.usual_case(device.type == "cuda"), []

    def verdict_on(paths: Paths) -> Verdict:
        say(f"Checking: {(name := ' + '.join(paths))}")
        started = time.perf_counter()
        verdict = self_test(case, paths, WorkerGroup(device))
        result: Result = "warning", f"it {verdict.problem}"
        if verdict.seconds:
            result = "ok", f"agrees; {step_time(verdict.seconds)}, {verdict.speedup:.1f}× as fast"
        times = {"step_seconds": verdict.seconds, "plain_step_seconds": verdict.plain_seconds}
        lines.append(line(name, *result, time.perf_counter() - started) | times)
        return verdict

    skipped = unsuited(case.config, device)
    choice = choose(case.resources, skipped, verdict_on)
    return choice.paths, lines + [line(path, "ok", f"it {why}") for path, why in skipped.items()]


def _libraries(versions: dict[str, Any]) -> Result:
    if missing := [name for name in _NEEDED if name not in versions]:
        return "failed", f"a study needs {', '.join(missing)}; pip install capsweep's folder"
    return "ok", "Ray, Optuna and MLflow are installed"


def _device(problem: str | None, counted: float | None, gpus: int) -> Result:
    if gpus:
        return "ok", count(gpus, "GPU")
    if problem is None:
        return "warning", "torch can use a GPU, but Ray counts none; start Ray with --num-gpus"
    if counted or usable.driver() or shutil.which("nvidia-smi"):
        return "warning", f"runs use the CPU, because {problem}"
    return "ok", f"the CPU. For a GPU: {problem}"


def _card(index: int) -> dict[str, Any]:
    card = torch.cuda.get_device_properties(index)
    capability = f"{card.major}.{card.minor}"
    return {"name": card.name, "memory_bytes": card.total_memory, "capability": capability}


def _packing(paths: list[str], gpus: int) -> Result:
    case, most = probes.usual_case(True), min(_MOST_PACKED, max(1, local_cpus() // gpus))
    runs = runs_to_pack([case.config], case.extent, with_paths(case.resources, paths), most)
    return "ok", f"a GPU takes {count(runs, 'run')} at once, of up to {most} tried"


def _all_reduce(gpus: int) -> Result:
    """Between all of the node's GPUs or, without two, between two processes on its CPU."""
    devices = [f"cuda:{index}" for index in range(gpus)] if gpus > 1 else ["cpu", "cpu"]
    interfaces = psutil.net_if_addrs().items()
    loopback = [name for name, found in interfaces if any(f.address == "127.0.0.1" for f in found)]
    variables = {f"{kind}_SOCKET_IFNAME": name for kind in ("GLOO", "NCCL") for name in loopback}
    with tempfile.TemporaryDirectory() as scratch:
        group = {"backend": "nccl" if gpus > 1 else "gloo", "size": len(devices), "one_node": True}
        group["name"] = str(Path(scratch, "group"))
        members = [(device, group | {"rank": rank}) for rank, device in enumerate(devices)]
        return probes.all_reduce(members, variables)


def _temporary() -> Result:
    return storage.disk(Path(tempfile.gettempdir()), "set TMPDIR to another folder")


def _cache() -> Result:
    folder = platformdirs.user_cache_path("capsweep")
    status, detail = storage.disk(folder, "set XDG_CACHE_HOME to another folder")
    return "warning" if status == "failed" else status, detail
