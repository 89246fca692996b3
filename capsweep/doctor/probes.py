"""The checks that compute. Each runs in a process of its own, since it may crash or hang."""

import os
import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from capsweep.data_parallel import WorkerGroup
from capsweep.devices.paths import Case, use, with_paths
from capsweep.devices.processes import START_SECONDS, Child
from capsweep.devices.self_test import join, self_test
from capsweep.devices.timing import Extent, stand_in, stepper, timed
from capsweep.doctor.checks import Result, step_time
from capsweep.models import build
from capsweep.models.native.compiler import library_for
from capsweep.study.configs import make_config
from capsweep.study.schema import Resources

_REDUCED = 2**18  # numbers, which is about a model's gradients
_ROUNDS = 5


def usual_case(on_gpu: bool, workers: int = 1) -> Case:
    """The default model on MNIST's images; on a CPU a smaller one, as studies there have."""
    widths, batch = ([64, 8, 16, 16], 128) if on_gpu else ([32, 8, 8, 8], 32)
    config = make_config({"data.name": "mnist", "model.widths": widths, "train.batch_size": batch})
    return Case(config, Extent(1, 10, 55_000, 5000), Resources(workers=workers))


def c_kernel() -> Result:
    if os.environ.get("CAPSWEEP_KERNEL", "").lower() in ("off", "0", "false", "no"):
        return "ok", "turned off by CAPSWEEP_KERNEL"
    return _ask(_compare_the_kernel, None)


def plain_step(device: str) -> Result:
    return _ask(_time_a_step, device)


def all_reduce(
    members: Sequence[tuple[str, dict[str, Any]]], variables: Mapping[str, str]
) -> Result:
    """Among this node's members of a group, each a device and a place as `join` takes them."""
    with ExitStack() as stack:
        children = [stack.enter_context(Child(_reduce, variables)) for _ in members]
        for child, member in zip(children, members, strict=True):
            child.send(member)
        results = [child.answer(START_SECONDS) for child in children]
        results += [child.answer(3 * START_SECONDS) for child in children]
    problems = [result for result in results if result[0] != "ok"]
    return problems[0] if problems else ("ok", results[0][1] + results[len(members)][1])


def _ask(function: Any, order: Any) -> Result:
    with Child(function) as child:
        child.send([order])
        status, detail = child.answer(START_SECONDS)
    return status, detail


def _compare_the_kernel(orders: Iterator[Any]) -> Iterator[Result]:
    with warnings.catch_warnings(record=True, action="always") as said:
        library = library_for(torch.ones(1), "votes.c")
    if library is None:
        yield "warning", str(said[0].message) if said else "it is not used"
        return
    net = build("uncertain", channels=1, size=20, classes=3, widths=[4, 2, 2, 2])
    images, results = torch.rand(19, 1, 20, 20), []
    for form in ("auto", "literal"):
        torch.manual_seed(0)
        loss = net.use_form(form)(images).sin().sum()  # type: ignore[operator]
        gradients = torch.autograd.grad(loss, list(net.parameters()))
        results.append(torch.cat([gradient.flatten() for gradient in gradients]))
    if (results[0] - results[1]).norm() <= 0.01 * results[1].norm():
        yield "ok", "it compiles, and agrees with the literal form"
    else:
        yield "failed", "it gives wrong gradients; set CAPSWEEP_KERNEL=off, and report this"


def _time_a_step(orders: Iterator[Any]) -> Iterator[Result]:
    device = torch.device(next(orders)[0])
    case = usual_case(device.type == "cuda")
    torch.set_num_threads(case.resources.cpus_per_worker)
    use(plain := with_paths(case.resources, ()))
    step = stepper(stand_in(case.config, case.extent, plain, device))
    if not torch.as_tensor(step()).isfinite().all():
        yield "failed", "the loss is not a number; report this"
        return
    seconds = statistics.median(timed(step, device) for _ in range(_ROUNDS))
    widths, batch = case.config.model["widths"], case.config.train.batch_size
    yield "ok", f"{step_time(seconds)} for widths {widths} at batch {batch}"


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
    return "ok", f"; with cuda_graph they take {step_time(verdict.seconds)}"
