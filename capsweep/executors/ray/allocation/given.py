"""What Slurm has given this process: its nodes, and their CPUs, GPUs and memory."""

import functools
import os
import re
from dataclasses import dataclass

from capsweep.errors import InputError
from capsweep.executors.ray.allocation import commands

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # such as salloc's shell, which stands for the whole job
_SIGNS_OF_A_GPU = (
    "SLURM_GPUS_ON_NODE",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "SLURM_SHARDS_ON_NODE",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
)


@dataclass(frozen=True)
class Node:
    name: str
    cpus: int
    gpus: int
    memory: int | None  # bytes, if Slurm hands out memory


def in_a_job() -> bool:
    has_a_shape = "SLURM_CPUS_ON_NODE" in os.environ or "SLURM_JOB_CPUS_PER_NODE" in os.environ
    return "SLURM_JOB_ID" in os.environ and has_a_shape


def job_id() -> str:
    """An array's own id would stand for all of its tasks."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def cpus_here() -> int | None:
    """`None` outside a job's nodes, as in the shell that `salloc` opens on a login node."""
    if not in_a_job() or "SLURM_CPUS_ON_NODE" not in os.environ:
        return None
    cpus = int(os.environ["SLURM_CPUS_ON_NODE"])
    if _is_one_of_several_tasks():
        tasks = counts_by_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
        return max(1, cpus // tasks[int(os.environ["SLURM_NODEID"])])
    return cpus


def memory_here() -> int | None:
    cpus = cpus_here()
    if cpus is None:
        return None
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    if not megabytes:
        megabytes = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cpus
    return _memory(megabytes)


def may_use_gpus() -> bool:
    """Slurm hides other jobs' GPUs from a job that has some, but often not from one with none."""
    if not in_a_job() or any(name in os.environ for name in _SIGNS_OF_A_GPU):
        return True
    return cpus_here() is not None and not _hands_out_gpus(os.environ.get("SLURMD_NODENAME", ""))


def has_other_nodes() -> bool:
    if not in_a_job() or _is_one_of_several_tasks():
        return False
    if cpus_here() is None:
        return True
    nodes = os.environ.get("SLURM_STEP_NUM_NODES" if _step() else "SLURM_JOB_NUM_NODES", 1)
    return int(nodes) > 1


def nodes() -> list[Node]:
    """All of them. Asks Slurm, since the variables name only this node's GPUs."""
    details = commands.call("scontrol", "--details", "show", "job", job_id())
    shares = {}
    for line in details.splitlines():
        if line.strip().startswith("Nodes="):
            share = commands.fields(line)
            shares.update(dict.fromkeys(commands.host_names(share["Nodes"]), share))
    if not shares:
        raise InputError(f"the Slurm job {job_id()} has ended, so it has no nodes")

    names = commands.host_names(commands.fields(details)["NodeList"])
    cpus = counts_by_node(os.environ["SLURM_JOB_CPUS_PER_NODE"])
    usable = commands.host_names(os.environ["SLURM_STEP_NODELIST"]) if _step() else names
    found = []
    for name, count in zip(names, cpus, strict=True):
        gpus = commands.gpus_in(shares[name].get("GRES", ""))
        memory = _memory(int(shares[name].get("Mem", 0)))
        if name in usable:
            found.append(Node(name, count, gpus, memory))
    return found


def other_nodes() -> list[Node]:
    if not has_other_nodes():
        return []
    here = None if cpus_here() is None else os.environ.get("SLURMD_NODENAME")
    return [node for node in nodes() if node.name != here]


def is_a_spare_copy() -> bool:
    """`srun capsweep run` starts a copy for each task. The first does the work on all nodes."""
    return in_a_job() and os.environ.get("SLURM_PROCID", "0") != "0" and _tasks_are_copies()


def counts_by_node(text: str) -> list[int]:
    """Expands Slurm's `72(x2),36`."""
    counts = []
    for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts += [int(count)] * int(times or 1)
    return counts


def _memory(megabytes: int) -> int | None:
    """A node whose memory Slurm has not been told of has 1 MB."""
    return megabytes * 2**20 if megabytes > 1 else None


def _step() -> str | None:
    """The id of the `srun` that this process belongs to."""
    step = os.environ.get("SLURM_STEP_ID", "")
    if step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP:
        return f"{job_id()}.{step}"
    return None


def _is_one_of_several_tasks() -> bool:
    """Each may run a study of its own, and then has its own share alone."""
    has_a_terminal = "SLURM_PTY_PORT" in os.environ  # which only the first task gets
    return _has_several_tasks() and not has_a_terminal and not _tasks_are_copies()


def _has_several_tasks() -> bool:
    return _step() is not None and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _tasks_are_copies() -> bool:
    return _has_several_tasks() and _program_of(_step()) == "capsweep"


@functools.cache
def _program_of(step: str) -> str | None:
    """Slurm names a step after its program."""
    return commands.fields(commands.call("scontrol", "show", "step", step)).get("Name")


@functools.cache
def _hands_out_gpus(node: str) -> bool:
    """Some sites give out whole nodes, and tell Slurm nothing of their GPUs."""
    try:
        rows = commands.listing("sinfo", ["Gres"], "--all", f"--nodes={node}")
    except InputError:  # as in a container
        return True
    return any(commands.gpus_in(row["Gres"]) for row in rows)
