"""Asking things of single nodes, such as whether torch can train on the GPUs that Ray counts."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsweep.executors.machine import local_gpu_problem
from capsweep.executors.ray.workplace import Workplace

_ANSWER_SECONDS = 300  # a broken driver can hang CUDA's start
_SEES_EVERY_GPU = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
_KEEPS_EVERY_GPU = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


def on_node(target: Callable[..., Any], node: str, **options: Any) -> Any:
    """A remote function or class that reserves nothing, so that a busy node runs it too."""
    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, **options)(target)


class Node:
    """A process on one node. It sees the GPUs without reserving them."""

    def __init__(self, node: dict[str, Any]) -> None:
        self.address = node["NodeManagerAddress"]
        self.resources = node["Resources"]
        caller = on_node(_Caller, node["NodeID"], runtime_env=_KEEPS_EVERY_GPU)
        self._actor = caller.remote(Workplace.of_the_driver([]))

    @classmethod
    def all_alive(cls) -> list["Node"]:
        return [cls(node) for node in ray.nodes() if node["Alive"]]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._actor.call.remote(function, *arguments).future()


class _Caller:
    def __init__(self, workplace: Workplace) -> None:
        workplace.enter()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class GpuNodes:
    """Each node is asked once. Its GPUs count only when it has answered that they work."""

    def __init__(self, check: Callable[[], str | None] = local_gpu_problem) -> None:
        self._check = check
        self._asked: dict[str, tuple[ray.ObjectRef[str | None], float]] = {}
        self._answers: dict[str, str | None] = {}
        self.working: set[str] = set()
        self.problems: dict[str, str] = {}  # by node id

    def refresh(self, wait: bool = False) -> None:
        """Without `wait`, a node that has just joined is left for a later call."""
        alive = set()
        for entry in ray.nodes():
            if entry["Alive"] and entry["Resources"].get("GPU"):
                alive.add(entry["NodeID"])
        for node in alive - self._asked.keys():
            once = on_node(self._check, node, max_calls=1, runtime_env=_SEES_EVERY_GPU)
            self._asked[node] = once.remote(), time.monotonic() + _ANSWER_SECONDS
        for node in alive - self._answers.keys():
            self._collect(node, wait)
        self.working = set()
        self.problems = {}
        for node in alive & self._answers.keys():
            problem = self._answers[node]
            if problem is None:
                self.working.add(node)
            else:
                self.problems[node] = problem

    def _collect(self, node: str, wait: bool) -> None:
        answer, deadline = self._asked[node]
        left = max(deadline - time.monotonic(), 0)
        if not ray.wait([answer], timeout=left if wait else 0)[0]:
            if wait or not left:
                self._answers[node] = f"it gave no answer in {_ANSWER_SECONDS} s"
            return
        try:
            self._answers[node] = ray.get(answer)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or "its process died"
            self._answers[node] = f"the check failed: {cause}"


def only(node: str) -> dict[str, str]:
    """Ray's label selector for this node."""
    return {"ray.io/node-id": node}


def avoiding(nodes: list[str]) -> dict[str, str]:
    """Ray's label selector for every node but these."""
    return {"ray.io/node-id": f"!in({','.join(nodes)})"} if nodes else {}
