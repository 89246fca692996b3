"""Checking a study against this machine, before Ray starts."""

import math
import os
import shutil
import socket
from collections.abc import Iterable, Sequence

from capsweep.errors import InputError
from capsweep.executors.ray.allocation import given as allocation
from capsweep.formatting import count
from capsweep.messages import say_once
from capsweep.study.resources import Resources
from capsweep.study.study import Study, Variant

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd")


def cluster_address(given: str | None) -> str | None:
    """The cluster to join: `--address`, else `$RAY_ADDRESS`; `None` starts Ray locally."""
    address = given or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        return None
    if "://" in address:
        raise InputError(
            f"the address {address} should be the head's HOST:PORT, or auto, and capsweep should "
            "run on one of the cluster's nodes. From elsewhere, use capsweep submit."
        )
    if address != "auto":  # Ray would go on trying for minutes
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, ValueError, OverflowError) as error:
            reason = error if isinstance(error, OSError) else "it should be HOST:PORT, or auto"
            raise InputError(f"cannot join the Ray cluster at {address}: {reason}") from None
    return address


def local_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, allocation.cpus_here() or cpus)


def local_gpus() -> int:
    """The GPUs that torch sees. It is imported only where there is a driver."""
    if not _has_a_driver():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def local_gpu_problem() -> str | None:
    """Why torch cannot train on a GPU in this process. Imports torch."""
    from capsweep.devices import usable

    return usable.gpu_problem()


def settle_here(resources: Resources) -> Resources:
    """`settle_gpus` for training in this process."""
    if resources.gpus_per_worker == 0 or not _has_a_driver():
        return settle_gpus(resources, 0)
    problem = local_gpu_problem()
    if problem:
        if resources.gpus_per_worker:
            raise InputError(cannot_use_gpus("this machine", problem))
        say_once(on_cpus(f"torch cannot use the GPU of this machine: {problem}"))
        return settle_gpus(resources, 0)
    gpus = local_gpus()
    if gpus < resources.workers and resources.gpus_per_worker is None:
        say_once(on_cpus(too_few_gpus(resources, gpus, "this machine")))
    return settle_gpus(resources, gpus)


def slow_here(variants: Iterable[Variant]) -> str | None:
    """Why these would be slow on this machine's CPU. A worker can tell only after an epoch."""
    if not any(_asks_for_bfloat16_on_this_cpu(variant) for variant in variants):
        return None
    import torch

    from capsweep.devices import usable

    return usable.slow_bfloat16(torch.device("cpu"))


def _asks_for_bfloat16_on_this_cpu(variant: Variant) -> bool:
    on_cpu = variant.resources.gpus_per_worker == 0 or not _has_a_driver()
    return on_cpu and variant.first_config().train.precision == "bfloat16"


def on_cpus(reason: str) -> str:
    return f"Training on CPUs, because {reason}"


def too_few_gpus(resources: Resources, gpus: float, where: str) -> str:
    return (
        f"a run's {resources.workers} workers need a GPU each, and {where} has {gpus:g}. "
        f"To use GPUs, set resources.workers={gpus:g}"
    )


def cannot_use_gpus(where: str, problem: str) -> str:
    return (
        f"resources.gpus_per_worker asks for a GPU, but torch cannot use one on {where}: "
        f"{problem.rstrip('.')}. To train on CPUs, set it to 0"
    )


def _has_a_driver() -> bool:
    """Whether this machine has a GPU driver, NVIDIA's or AMD's, and Slurm lets us use it."""
    has_one = bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, _DRIVER_FILES))
    return has_one and allocation.may_use_gpus()


def workers_that_fit(resources: Resources, cpus: float, gpus: float) -> int:
    """How many workers one node holds."""
    fit = cpus // resources.cpus_per_worker
    if resources.gpus_per_worker:
        workers_per_gpu = math.floor(1 / resources.gpus_per_worker + 1e-6)
        fit = min(fit, gpus * workers_per_gpu)
    return int(fit)


def local_slots(resources: Resources) -> int:
    """How many runs this machine holds at once."""
    runs = workers_that_fit(resources, local_cpus(), local_gpus()) // resources.workers
    return min(runs, resources.parallel_runs or runs)


def settle_gpus(resources: Resources, gpus: float) -> Resources:
    """`auto` is one GPU a worker if there are that many, and the CPU if not."""
    if resources.gpus_per_worker is not None:
        return resources
    share = 1.0 if gpus >= resources.workers else 0.0
    return resources.model_copy(update={"gpus_per_worker": share})


def shortage(resources: Resources, cpus: float, gpus: float, where: str) -> str:
    """Says what one run needs, what there is, and which settings to lower."""
    needed_gpus = resources.workers * (resources.gpus_per_worker or 0)
    if needed_gpus > gpus:
        kind = "GPU"
        needed = needed_gpus
        present = gpus
    else:
        kind = "CPU"
        needed = resources.workers * resources.cpus_per_worker
        present = cpus
    unit = f"{kind}s" if needed > 1 else kind
    return (
        f"a run needs {needed:g} {unit} ({count(resources.workers, 'worker')}, "
        f"each on one node), and {where} has {present:g}. "
        f"Lower resources.workers or resources.{kind.lower()}s_per_worker"
    )


def check_nodes(study: Study, nodes: Sequence[allocation.Node], where: str) -> None:
    """Raise if a run could never start on these nodes of Slurm's."""
    cpus = sum(node.cpus for node in nodes)
    gpus = sum(node.gpus for node in nodes)
    for resources in {variant.resources for variant in study.variants}:
        if not gpus:  # the nodes may have some that Slurm does not know of
            resources = resources.model_copy(update={"gpus_per_worker": 0})
        workers = sum(workers_that_fit(resources, node.cpus, node.gpus) for node in nodes)
        if workers < resources.workers:
            raise InputError(shortage(resources, cpus, gpus, where))


def check_resources(study: Study, debug: bool) -> None:
    """Raise if a run could never start here. Under `--debug` a run has one worker."""
    if not debug and allocation.has_other_nodes():
        check_nodes(study, allocation.nodes(), "the Slurm job")
        return
    for resources in {variant.resources for variant in study.variants}:
        if debug:
            resources = resources.model_copy(update={"workers": 1})
        needed_gpus = resources.workers * (resources.gpus_per_worker or 0)
        cpus = local_cpus()
        gpus = local_gpus() if needed_gpus else 0
        if resources.workers * resources.cpus_per_worker > cpus or needed_gpus > gpus:
            problem = local_gpu_problem() if needed_gpus and not gpus else None
            why = f". torch cannot use a GPU here: {problem}" if problem else ""
            raise InputError(shortage(resources, cpus, gpus, "this machine") + why)
