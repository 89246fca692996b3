"""How many runs the cluster can hold at once, and asking it to grow."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import ray
import yaml
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.spelling import count
from capsweep.study.schema import Config, Resources
from capsweep.sweep.machine import settle_gpus, shortage, workers_that_fit

_REFRESH_SECONDS = 2.0
_WORKER_BYTES = 2**30  # roughly what a process holds once it has imported torch
_AUTOSCALER_WAIT_SECONDS = 1200
_FIXED_CLUSTER_WAIT_SECONDS = 20

_Result = TypeVar("_Result")


def bundle(resources: Resources) -> dict[str, float]:
    """One worker's resources, as Ray names them."""
    gpus = {"GPU": resources.gpus_per_worker} if resources.gpus_per_worker else {}
    return {"CPU": resources.cpus_per_worker, **gpus}


class Capacity:
    """Tune does not count the workers that Train starts, so the count is kept here."""

    def __init__(self, resources: Resources, joined: bool, say: Callable[[str], None]) -> None:
        self._largest = _largest_cluster() if joined else None
        gpus = max(
            ray.cluster_resources().get("GPU", 0),
            sum(node.get("GPU", 0) for node in self._largest or ()),
        )
        self.resources = settle_gpus(resources, gpus)
        self._limit = resources.parallel_runs or math.inf
        self._joined, self._say = joined, say
        self.slots, self._counted = 0, -math.inf
        self._empty_since: float | None = None
        self._demand: PlacementGroup | None = None

    def has_room(self, active: int) -> bool:
        """Raises `InputError` if no run fits and waiting will not help."""
        if time.monotonic() - self._counted > _REFRESH_SECONDS:
            self.slots = self._count(node["Resources"] for node in ray.nodes() if node["Alive"])
            self._counted = time.monotonic()
            self._give_up_if_hopeless()
        return active < min(self.slots, self._limit)

    def ask_for_more(self, active: int, work_waits: Callable[[], bool]) -> None:
        """While work waits for room, keep a request pending, which an autoscaler answers.

        A placement group ends with this process; `request_resources` would outlive a crash.
        """
        if not self._joined:
            return
        wanted = self.slots <= active < self._limit and work_waits()
        if wanted and self._demand is None:
            self._demand = placement_group([bundle(self.resources)] * self.resources.workers)
        elif self._demand is not None and (not wanted or self._demand.wait(0.001)):
            self.withdraw()

    def withdraw(self) -> None:
        if self._demand is not None:
            remove_placement_group(self._demand)
            self._demand = None

    def wait_for_slots(self) -> int:
        """How many runs fit at once, as soon as one does."""
        while not self.has_room(0):
            self.ask_for_more(0, lambda: True)
            time.sleep(1)
        self.withdraw()
        return int(min(self.slots, self._limit))

    def pack(self, config: Config, data: Splits) -> None:
        """Give each run the share of a GPU at which a card gets through the most steps."""
        from capsweep.training.packing import runs_to_pack
        from capsweep.training.timing import Extent

        self.wait_for_slots()
        nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("GPU")]
        most = min(node["CPU"] / node["GPU"] for node in nodes) // self.resources.cpus_per_worker
        runs = self.call(
            runs_to_pack, config, Extent.of(data), self.resources, min(most, self._limit)
        )
        self._say(f"Each GPU takes {count(runs, 'run')} at once")
        self.resources = self.resources.model_copy(update={"gpus_per_worker": 1 / runs})
        self._counted = -math.inf

    def call(self, function: Callable[..., _Result], *arguments: Any, **named: Any) -> _Result:
        """Call a function with one worker's resources."""
        cpus, gpus = self.resources.cpus_per_worker, self.resources.gpus_per_worker or 0
        remote: Any = ray.remote(num_cpus=cpus, num_gpus=gpus)(function)
        return cast(_Result, ray.get(remote.remote(*arguments, **named)))

    def _count(self, nodes: Iterable[Mapping[str, float]]) -> int:
        workers = 0
        for node in nodes:
            by_memory = max(node.get("memory", 2**60) // _WORKER_BYTES, self.resources.workers)
            fit = workers_that_fit(self.resources, node.get("CPU", 0), node.get("GPU", 0))
            workers += int(min(fit, by_memory))
        return workers // self.resources.workers

    def _give_up_if_hopeless(self) -> None:
        if self.slots:
            self._empty_since = None
            return
        present = ray.cluster_resources()
        where = "the cluster" if self._joined else "this machine"
        problem = shortage(self.resources, present.get("CPU", 0), present.get("GPU", 0), where)
        patience = self._patience()
        if self._empty_since is None:
            self._empty_since = time.monotonic()
            if patience:
                self._say(f"Waiting up to {patience:g} s for nodes to join: {problem}")
        if time.monotonic() - self._empty_since >= patience:
            raise InputError(problem)

    def _patience(self) -> float:
        if not self._joined:
            return 0
        if given := os.environ.get("CAPSWEEP_WAIT_SECONDS"):
            try:
                return float(given)
            except ValueError:
                raise InputError(f"CAPSWEEP_WAIT_SECONDS is {given!r}, not a number") from None
        if self._largest is None:
            scales = "KUBERNETES_SERVICE_HOST" in os.environ
        else:  # a lab's machines do not say what they have until they join
            unknown = len(self._largest) > 1 and not all(self._largest)
            scales = unknown or self._count(self._largest) > 0
        return _AUTOSCALER_WAIT_SECONDS if scales else _FIXED_CLUSTER_WAIT_SECONDS


def _largest_cluster() -> list[dict[str, float]] | None:
    """The resources of every node that the autoscaler may run, if `ray up` made this cluster."""
    try:
        config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_bytes())
        types = config["available_node_types"]
        names = [config["head_node_type"]]
        names += [name for name in types for _ in range(types[name].get("max_workers", 0))]
    except (OSError, KeyError, TypeError, yaml.YAMLError):
        return None
    return [types[name].get("resources", {}) for name in names]
