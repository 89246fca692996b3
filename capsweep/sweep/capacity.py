"""How many runs the cluster can hold at once, and asking it to grow."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from capsweep.errors import InputError
from capsweep.study.schema import Resources
from capsweep.sweep.machine import settle_gpus, shortage

_REFRESH_SECONDS = 2.0
_WORKER_BYTES = 2**30  # roughly what a process holds once it has imported torch
_AUTOSCALER_WAIT_SECONDS = 1200
_FIXED_CLUSTER_WAIT_SECONDS = 30


def bundle(resources: Resources) -> dict[str, float]:
    """One worker's resources, as Ray names them."""
    gpus = {"GPU": resources.gpus_per_worker} if resources.gpus_per_worker else {}
    return {"CPU": resources.cpus_per_worker, **gpus}


class Capacity:
    """Tune does not count the workers that Train starts, so the count is kept here."""

    def __init__(self, resources: Resources, joined: bool, say: Callable[[str], None]) -> None:
        gpus = ray.cluster_resources().get("GPU", 0)
        # A cluster with any GPU may grow more, but this machine will not.
        self.resources = settle_gpus(resources, math.inf if joined and gpus else gpus)
        self._joined, self._say = joined, say
        self._slots, self._counted = 0, -math.inf
        self._empty_since: float | None = None
        self._demand: PlacementGroup | None = None

    def has_room(self, active: int) -> bool:
        """Raises `InputError` if no run fits and waiting will not help."""
        if time.monotonic() - self._counted > _REFRESH_SECONDS:
            self._slots, self._counted = self._count(), time.monotonic()
            self._give_up_if_hopeless()
        return active < min(self._slots, self.resources.parallel_runs or math.inf)

    def ask_for_more(self, active: int, work_waits: Callable[[], bool]) -> None:
        """While work waits for room, keep a request pending, which an autoscaler answers.

        A placement group ends with this process; `request_resources` would outlive a crash.
        """
        if not self._joined:
            return
        limit = self.resources.parallel_runs or math.inf
        wanted = self._slots <= active < limit and work_waits()
        if wanted and self._demand is None:
            self._demand = placement_group([bundle(self.resources)] * self.resources.workers)
        elif self._demand is not None and (not wanted or self._demand.wait(0.001)):
            self.withdraw()

    def withdraw(self) -> None:
        if self._demand is not None:
            remove_placement_group(self._demand)
            self._demand = None

    def _count(self) -> int:
        workers = 0
        for node in (node["Resources"] for node in ray.nodes() if node["Alive"]):
            fit = node.get("CPU", 0) // self.resources.cpus_per_worker
            if share := self.resources.gpus_per_worker:
                fit = min(fit, node.get("GPU", 0) * math.floor(1 / share + 1e-6))
            workers += min(fit, max(node.get("memory", 0) // _WORKER_BYTES, self.resources.workers))
        return int(workers // self.resources.workers)

    def _give_up_if_hopeless(self) -> None:
        if self._slots:
            self._empty_since = None
            return
        present = ray.cluster_resources()
        where = "the cluster" if self._joined else "this machine"
        problem = shortage(self.resources, present.get("CPU", 0), present.get("GPU", 0), where)
        patience = _patience() if self._joined else 0
        if self._empty_since is None:
            self._empty_since = time.monotonic()
            if patience:
                self._say(f"Waiting up to {patience:g} s for nodes to join: {problem}")
        if time.monotonic() - self._empty_since >= patience:
            raise InputError(problem)


def _patience() -> float:
    if given := os.environ.get("CAPSWEEP_WAIT_SECONDS"):
        try:
            return float(given)
        except ValueError:
            raise InputError(f"CAPSWEEP_WAIT_SECONDS is {given!r}, not a number") from None
    launched = (Path.home() / "ray_bootstrap_config.yaml").exists()
    scales = launched or "KUBERNETES_SERVICE_HOST" in os.environ
    return _AUTOSCALER_WAIT_SECONDS if scales else _FIXED_CLUSTER_WAIT_SECONDS
