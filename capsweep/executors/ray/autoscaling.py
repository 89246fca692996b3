"""Asking a cluster to grow, and saying what the study waits for."""

import math
import os
import time
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from capsweep.formatting import count, duration, one_line
from capsweep.messages import say_once

_MOST_RUNS = 256  # asked for at once; the rest follow as those are met
_CHECK_SECONDS = 2
_PAUSE_SECONDS = 5
_UNMET_SECONDS = 300  # a cloud's node has usually joined by then
_STATUS_SECONDS = 30


class Demand:
    """A pending placement group for each run that lacks room, which an autoscaler answers.

    Placement groups end with this process; `request_resources` would outlive a crash.
    """

    def __init__(self, bundles: list[dict[str, float]], selector: dict[str, str]) -> None:
        self._bundles = bundles
        self._selectors: Any = [selector] * len(bundles) if selector else None
        self._groups: list[PlacementGroup] = []
        self._checked = -math.inf
        self._paused_until = -math.inf
        self._status_read = -math.inf
        self._announced = 0  # runs
        self._nodes = 0
        self._since = time.monotonic()
        self._patience = _UNMET_SECONDS
        self._refusals: set[str] = set()

    def ask_for(self, runs: int) -> None:
        now = time.monotonic()
        runs = min(runs, _MOST_RUNS)
        if now - self._checked > _CHECK_SECONDS:
            self._checked = now
            if any(placement_group_table(g)["state"] == "CREATED" for g in self._groups):
                self._paused_until = now + _PAUSE_SECONDS  # the room is for a real run
        self._keep(0 if now < self._paused_until else runs)

    def withdraw(self) -> None:
        self._keep(0)

    def explain(self, runs: int, nodes: int) -> None:
        """Say what is asked for, and then, less and less often, that it has not come."""
        now = time.monotonic()
        if not runs or nodes > self._nodes or not self._announced:
            self._since = now
            self._patience = _UNMET_SECONDS
        self._nodes = nodes
        if not runs:
            return
        if runs > 2 * self._announced:
            self._announced = runs
            say_once(f"Asking the autoscaler for {self._describe(runs)}")
        if now - self._status_read > _STATUS_SECONDS:
            self._status_read = now
            for refusal in sorted(set(failed_launches()) - self._refusals):
                self._refusals.add(refusal)
                say_once(f"The autoscaler could not start {refusal}")
        if now - self._since > self._patience:
            self._patience *= 2
            say_once(
                f"Still waiting after {duration(now - self._since)} for {self._describe(runs)}. "
                f"{WHY_UNMET}"
            )

    def _describe(self, runs: int) -> str:
        needs = []
        for kind in ("GPU", "CPU"):
            total = runs * sum(bundle.get(kind, 0) for bundle in self._bundles)
            if total:
                needs.append(count(math.ceil(total), kind))
        return f"{' and '.join(needs)}, to hold {count(runs, 'more run')}"

    def _keep(self, runs: int) -> None:
        while len(self._groups) > runs:
            remove_placement_group(self._groups.pop())
        while len(self._groups) < runs:
            group = placement_group(self._bundles, bundle_label_selector=self._selectors)
            self._groups.append(group)


WHY_UNMET = (
    "`ray status` on the head shows why no node has joined. "
    "On AWS, check the quota of GPU instances, which is 0 for a new account"
)


def failed_launches() -> list[str]:
    """Node types that the cloud refused, each with its reason."""
    try:
        status = get_cluster_status(ray.get_runtime_context().gcs_address, timeout=5)
    except ray.exceptions.RayError:
        return []
    return [
        f"a node of type {launch.ray_node_type_name}: {one_line(launch.details, 300)}"
        for launch in status.failed_launches
    ]


def largest_cluster() -> list[dict[str, float]] | None:
    """The resources of every node that the autoscaler may run, if `ray up` made this cluster."""
    try:
        config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_bytes())
        types = config["available_node_types"]
        names = [config["head_node_type"]]
        for name in types:
            names += [name] * types[name].get("max_workers", 0)
    except (OSError, KeyError, TypeError, yaml.YAMLError):
        return None
    return [types[name].get("resources", {}) for name in names]


def on_kubernetes() -> bool:
    """On Kubernetes a cluster may grow, though it has no cluster file."""
    return "KUBERNETES_SERVICE_HOST" in os.environ
