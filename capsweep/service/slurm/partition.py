"""What a partition offers, so that a job which could never start is refused at once."""

import math
import re
from dataclasses import dataclass

from capsweep.errors import InputError, suggestion
from capsweep.executors.ray.allocation import commands
from capsweep.executors.ray.allocation.given import Node
from capsweep.service.slurm import durations

_COLUMNS = ("Partition", "NodeList", "CPUs", "Memory", "Gres")


@dataclass(frozen=True)
class Partition:
    name: str
    nodes: list[Node]
    most_nodes: float
    longest: str  # as Slurm writes it
    default_memory: dict[str, int]  # bytes, under DefMemPerCPU or DefMemPerNode

    @property
    def longest_seconds(self) -> float:
        return durations.seconds(self.longest)

    def memory_by_default(self, cpus: int) -> int | None:
        """What a job gets on a node without asking. `None` is all of it."""
        if "DefMemPerCPU" in self.default_memory:
            return self.default_memory["DefMemPerCPU"] * cpus
        return self.default_memory.get("DefMemPerNode")


def find_partitions(names: str | None) -> list[Partition]:
    """Those of a list with commas, or else the default one. Raises `InputError`."""
    nodes: dict[str, list[Node]] = {}
    wanted = names.split(",") if names else []
    for row in commands.listing("sinfo", _COLUMNS, "--all", "--Node"):
        name = row["Partition"].removesuffix("*")
        if not names and name != row["Partition"]:
            wanted = [name]
        gpus = commands.gpus_in(row["Gres"])
        node = Node(row["NodeList"], _number(row["CPUs"]), gpus, _number(row["Memory"]) * 2**20)
        nodes.setdefault(name, []).append(node)
    for name in wanted:
        if name not in nodes:
            raise InputError(f"Slurm has no partition {name}. {suggestion(name, nodes)}")
    return [_describe(name, nodes[name]) for name in wanted]


def _describe(name: str, nodes: list[Node]) -> Partition:
    settings = commands.fields(commands.call("scontrol", "--all", "show", "partition", name))
    most_nodes = min(_number(settings["MaxNodes"]) or math.inf, len(nodes))
    memory = _default_memory(settings) or _default_memory(commands.configuration())
    return Partition(name, nodes, most_nodes, settings["MaxTime"], memory)


def _default_memory(settings: dict[str, str]) -> dict[str, int]:
    memory = {}
    for key in ("DefMemPerCPU", "DefMemPerNode"):
        megabytes = _number(settings.get(key, ""))
        if megabytes:
            memory[key] = megabytes * 2**20
    return memory


def _number(text: str) -> int:
    """0 for a word such as UNLIMITED."""
    digits = re.match(r"\d+", text)
    return int(digits[0]) if digits else 0
