"""Examining the machine that this process is on. Needs torch, but not Ray, Optuna or MLflow.

Each check that computes runs in a process of its own, since it may crash or hang.
"""

import os
import platform
import shutil
import socket
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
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
from capsweep.devices.processes import START_SECONDS, Child, Start, new_python
from capsweep.devices.self_test import PathVerdict, join, self_test
from capsweep.devices.timing import Case, Extent, stepper, timed, use
from capsweep.doctor.checks import Result, check, disk, line
from capsweep.doctor.forking import Fork
from capsweep.executors.machine import local_cpus
from capsweep.formatting import count
from capsweep.messages import say
from capsweep.models import build
from capsweep.models.native.compiler import library_for
from capsweep.provenance import code_version, library_versions
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources

_NEEDED = ("ray", "optuna", "mlflow")
_MOST_PACKED = 4
ALL_REDUCE_FIX = "runs with one worker do not need it. NCCL_DEBUG=INFO makes NCCL say more"
_REDUCED = 2**18  # numbers, which is about a model's gradients
_ROUNDS = 5


def examine(counted: float | None = None, may_fork: bool = False) -> dict[str, Any]:
    """`counted` is how many GPUs Ray has on this node, if it is part of a cluster.

    With `may_fork`, this process must compute nothing with torch before the last check starts.
    """
    cache.forget()  # so that the next study, too, tries again what has been fixed
    problem = usable.gpu_problem()
    gpus = 0 if problem or counted == 0 else torch.cuda.device_count()
    device = torch.device("cuda:0" if gpus else "cpu")
    found = library_versions() | code_version() | {"driver": usable.driver()}
    versions = {key.removeprefix("version."): version for key, version in found.items()}
    setup = cache.setup(device)
    versions |= {"cuda": setup["cuda"], "triton": setup["triton"]}
    has_no_driver = not (gpus or versions["driver"] or torch.version.hip)
    start = Fork if may_fork and has_no_driver else new_python
    tests: dict[str, Callable[[], Result]] = {
        "libraries": partial(_libraries, versions),
        "device": partial(_device, problem, counted, gpus),
        "C kernel": partial(_c_kernel, start),
        "plain step": partial(_ask, start, _time_a_step, device),
    }
    checks = []
    for name, test in tests.items():
        say(f"Checking: {name}")
        checks.append(check(name, test, "warning" if gpus and name == "C kernel" else "failed"))
    paths: list[str] = []
    if not gpus:
        checks.append(line("fast paths", "ok", "cuda_graph, triton, tf32 and pack_gpus need a GPU"))
    elif checks[-1]["status"] == "ok":
        paths, verdicts = fast_paths(device)
        say("Checking: pack_gpus")
        checks += [*verdicts, check("pack_gpus", partial(_packing, paths, gpus), "warning")]
    say("Checking: all-reduce")
    checks.append(check("all-reduce", partial(_local_all_reduce, start, gpus), "warning"))
    if checks[-1]["status"] == "warning":
        checks[-1]["detail"] += f"; {ALL_REDUCE_FIX}"
    temporary = partial(disk, Path(tempfile.gettempdir()), "set TMPDIR to another folder")
    checks += [check("temporary files", temporary), check("cache", _cache)]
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


def fast_paths(device: torch.device) -> tuple[list[str], list[dict[str, Any]]]:
    """The fast paths that a study of the default model would use, and a line for each test."""
    case = usual_case(device.type == "cuda")
    lines = []

    def verdict_on(paths: Paths) -> PathVerdict:
        name = " + ".join(paths)
        say(f"Checking: {name}")
        started = time.perf_counter()
        verdict = self_test(case, paths, WorkerGroup(device))
        result: Result = "warning", f"it {verdict.problem}"
        if verdict.seconds:
            result = "ok", f"agrees; {_step_time(verdict.seconds)}, {verdict.speedup:.1f}× as fast"
        times = {"step_seconds": verdict.seconds, "plain_step_seconds": verdict.plain_seconds}
        lines.append(line(name, *result, time.perf_counter() - started) | times)
        return verdict

    skipped = unsuited(case.config, device)
    choice = choose(case.resources, skipped, verdict_on)
    for path, why in skipped.items():
        lines.append(line(path, "ok", f"it {why}"))
    return choice.paths, lines


def _libraries(versions: dict[str, Any]) -> Result:
    missing = [name for name in _NEEDED if name not in versions]
    if missing:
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
    case = usual_case(True)
    most = min(_MOST_PACKED, max(1, local_cpus() // gpus))
    runs = runs_to_pack([case.config], case.extent, with_paths(case.resources, paths), most)
    return "ok", f"a GPU takes {count(runs, 'run')} at once, of up to {most} tried"


def _local_all_reduce(start: Start, gpus: int) -> Result:
    """Between all of the node's GPUs or, without two, between two processes on its CPU."""
    devices = [f"cuda:{index}" for index in range(gpus)] if gpus > 1 else ["cpu", "cpu"]
    variables = {}
    for interface, addresses in psutil.net_if_addrs().items():
        if any(found.address == "127.0.0.1" for found in addresses):
            variables = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    with tempfile.TemporaryDirectory() as scratch:
        group = {"backend": "nccl" if gpus > 1 else "gloo", "size": len(devices), "one_node": True}
        group["name"] = str(Path(scratch, "group"))
        members = [(device, group | {"rank": rank}) for rank, device in enumerate(devices)]
        return try_all_reduce(members, variables, start)


def _cache() -> Result:
    folder = platformdirs.user_cache_path("capsweep")
    status, detail = disk(folder, "set XDG_CACHE_HOME to another folder")
    return "warning" if status == "failed" else status, detail


def usual_case(on_gpu: bool, workers: int = 1) -> Case:
    """The default model on MNIST's images; on a CPU a smaller one, as studies there have."""
    widths = [64, 8, 16, 16] if on_gpu else [32, 8, 8, 8]
    batch = 128 if on_gpu else 32
    config = make_config({"data.name": "mnist", "model.widths": widths, "train.batch_size": batch})
    return Case(config, Extent(1, 10, 55_000, 5000), Resources(workers=workers))


def _c_kernel(start: Start) -> Result:
    if os.environ.get("CAPSWEEP_KERNEL", "").lower() in ("off", "0", "false", "no"):
        return "ok", "turned off by CAPSWEEP_KERNEL"
    return _ask(start, _compare_the_kernel)


def try_all_reduce(
    members: Sequence[tuple[str, dict[str, Any]]],
    variables: Mapping[str, str],
    start: Start = new_python,
) -> Result:
    """Start this node's members of a group, each a device and a group as `join` takes them."""
    with ExitStack() as stack:
        children = [stack.enter_context(Child(_reduce, variables, start)) for _ in members]
        for child, member in zip(children, members, strict=True):
            child.send(member)
        sums = [child.answer(START_SECONDS) for child in children]
        graphs = [child.answer(3 * START_SECONDS) for child in children]
    for status, detail in [*sums, *graphs]:
        if status != "ok":
            return status, detail
    return "ok", sums[0][1] + graphs[0][1]


def _ask(start: Start, function: Any, order: Any = None) -> Result:
    with Child(function, start=start) as child:
        child.send(order)
        return child.answer(START_SECONDS)


def _compare_the_kernel(orders: Iterator[Any]) -> Iterator[Result]:
    with warnings.catch_warnings(record=True, action="always") as said:
        library = library_for(torch.ones(1), "votes.c")
    if library is None:
        yield "warning", str(said[0].message) if said else "it is not used"
        return
    net = build("uncertain", channels=1, size=20, classes=3, widths=[4, 2, 2, 2])
    images = torch.rand(19, 1, 20, 20)
    results = []
    for form in ("auto", "literal"):
        torch.manual_seed(0)
        loss = net.use_form(form)(images).sin().sum()  # type: ignore[operator]
        gradients = torch.autograd.grad(loss, list(net.parameters()))
        results.append(torch.cat([gradient.flatten() for gradient in gradients]))
    if (results[0] - results[1]).norm() <= 0.01 * results[1].norm():
        yield "ok", f"{library.origin}, and agrees with the literal form"
    else:
        yield "failed", "it gives wrong gradients; set CAPSWEEP_KERNEL=off, and report this"


def _time_a_step(orders: Iterator[Any]) -> Iterator[Result]:
    device = next(orders)
    case = usual_case(device.type == "cuda")
    torch.set_num_threads(case.resources.cpus_per_worker)
    use(with_paths(case.resources, ()))
    step = stepper(case.run((), WorkerGroup(device)))
    if not torch.as_tensor(step()).isfinite().all():
        yield "failed", "the loss is not a number; report this"
        return
    seconds = statistics.median(timed(step, device) for _ in range(_ROUNDS))
    widths = case.config.model["widths"]
    batch = case.config.train.batch_size
    yield "ok", f"{_step_time(seconds)} for widths {widths} at batch {batch}"


def _reduce(orders: Iterator[Any]) -> Iterator[Result]:
    """The sum itself, and then on GPUs a captured step that holds such sums."""
    device, place = next(orders)
    group = join(torch.device(device), place)
    total = group.sum(torch.full((_REDUCED,), 1.0 + group.rank, device=device))
    right = bool((total == group.size * (group.size + 1) / 2).all())
    seconds = min(timed(lambda: group.sum(total), group.device) for _ in range(_ROUNDS))
    said = f"{group.size} workers over {place['backend']} add up 1 MB in {1000 * seconds:.2f} ms"
    yield ("ok", said) if right else ("failed", "the workers' sum is wrong; report this")
    yield _shared_graph(group) if group.device.type == "cuda" else ("ok", "")
    next(orders)  # until it is ended, since the others' last exchange may need it


def _shared_graph(group: WorkerGroup) -> Result:
    verdict = self_test(usual_case(True, group.size), ["cuda_graph"], group)
    if verdict.problem or verdict.seconds is None:
        return "warning", f"the sum is right, but with several workers cuda_graph {verdict.problem}"
    return "ok", f"; with cuda_graph they take {_step_time(verdict.seconds)}"


def _step_time(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms a step"
