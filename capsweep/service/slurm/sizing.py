"""What a job asks Slurm for: the user's options, and the study's needs for the rest."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from capsweep.errors import InputError
from capsweep.executors.machine import check_nodes, shortage
from capsweep.executors.ray.allocation.given import Node
from capsweep.formatting import count
from capsweep.service.slurm import durations
from capsweep.service.slurm.partition import Partition
from capsweep.study.study import Study

_USUAL_CPUS = 4
_DRIVER_BYTES = 4 * 2**30  # with Ray's own processes
_BYTES_A_CPU = 2 * 2**30
_MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")


@dataclass(frozen=True)
class Options:
    """CPUs and GPUs are for each node."""

    partition: str | None = None
    nodes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        for name, least in (("nodes", 1), ("cpus", 1), ("gpus", 0)):
            number = getattr(self, name)
            if number is not None and number < least:
                raise InputError(f"--{name} is {number}, but should be at least {least}")
        if self.time is not None and durations.seconds(self.time) == 0:
            raise InputError(f"--time is {self.time}. For no limit, write UNLIMITED")
        if self.partition is not None and not re.fullmatch(r"[\w.+,-]+", self.partition):
            raise InputError(f"--partition is {self.partition!r}, which is no partition's name")


@dataclass(frozen=True)
class Size:
    nodes: int
    cpus: int
    gpus: int
    memory: int | None  # bytes on each node; `None` leaves it to Slurm


def size_for(study: Study, options: Options, partitions: Sequence[Partition]) -> Size:
    """It suits one of the partitions, if any is known. Raises `InputError`."""
    if not partitions:
        return _size_on(None, study, options)
    errors = []
    for partition in partitions:
        try:
            return _size_on(partition, study, options)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _size_on(partition: Partition | None, study: Study, options: Options) -> Size:
    """By default, the study's largest run fits."""
    offered = partition.nodes if partition else []
    has_gpus = any(node.gpus for node in offered)
    nodes = options.nodes or 1
    cpus = gpus = 0
    for resources in {variant.resources for variant in study.variants}:
        workers = math.ceil(resources.workers / nodes)
        share = resources.gpus_per_worker
        if share is None:
            share = 1 if has_gpus else 0
        cpus = max(cpus, workers * resources.cpus_per_worker)
        if share:
            gpus = max(gpus, math.ceil(workers / math.floor(1 / share + 1e-6)))
    if options.gpus is not None:
        gpus = options.gpus

    suitable = [node for node in offered if node.gpus >= gpus]
    usual = _USUAL_CPUS * max(gpus, 1)
    cpus = options.cpus or max(cpus, min([usual, *(node.cpus for node in suitable)]))
    size = Size(nodes, cpus, gpus, None)
    _check_the_study_fits(study, size, gpus_are_counted=has_gpus)
    if partition is None:
        return size
    _check_it_is_offered(partition, size, options.time)
    return Size(nodes, cpus, gpus, _memory(partition, size))


def _check_the_study_fits(study: Study, size: Size, gpus_are_counted: bool) -> None:
    where = f"a job of {count(size.nodes, 'node')} with {_on_each_node(size)} each"
    check_nodes(study, [Node("", size.cpus, size.gpus, None)] * size.nodes, where)
    for variant in study.variants:
        if variant.resources.gpus_per_worker and gpus_are_counted and not size.gpus:
            raise InputError(shortage(variant.resources, size.nodes * size.cpus, 0, where))


def _check_it_is_offered(partition: Partition, size: Size, time: str | None) -> None:
    """Slurm accepts most such jobs, and keeps them waiting for ever."""
    fitting = _fitting(partition, size)
    if not fitting:
        cpus = max(node.cpus for node in partition.nodes)
        gpus = max(node.gpus for node in partition.nodes)
        raise InputError(
            f"no node of the partition {partition.name} has {_on_each_node(size)}: they have at "
            f"most {count(cpus, 'CPU')} and {count(gpus, 'GPU')}. "
            "Change --cpus, --gpus, --nodes or --partition"
        )
    may_pass_limits = "SBATCH_QOS" in os.environ
    most = len(fitting) if may_pass_limits else int(min(len(fitting), partition.most_nodes))
    if size.nodes > most:
        raise InputError(
            f"--nodes is {size.nodes}, but the partition {partition.name} gives a job at most "
            f"{most} with {_on_each_node(size)}"
        )
    if time and durations.seconds(time) > partition.longest_seconds and not may_pass_limits:
        raise InputError(
            f"--time is {time}, but the partition {partition.name} allows {partition.longest}. "
            "Ask for that: a longer study requeues itself"
        )


def _memory(partition: Partition, size: Size) -> int | None:
    """Many sites give a job too little for Ray unless it asks."""
    by_default = partition.memory_by_default(size.cpus)
    if by_default is None or any(name in os.environ for name in _MEMORY_VARIABLES):
        return None
    offered = sorted(node.memory or 0 for node in _fitting(partition, size))[-size.nodes]
    wanted = min(_DRIVER_BYTES + _BYTES_A_CPU * size.cpus, offered)
    return wanted if wanted > by_default else None


def _fitting(partition: Partition, size: Size) -> list[Node]:
    return [node for node in partition.nodes if node.cpus >= size.cpus and node.gpus >= size.gpus]


def _on_each_node(size: Size) -> str:
    return f"{count(size.cpus, 'CPU')} and {count(size.gpus, 'GPU')}"
