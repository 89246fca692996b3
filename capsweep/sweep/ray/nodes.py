"""Asking things of single nodes, such as whether torch can train on the GPUs that Ray counts."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsweep.sweep.machine import gpu_problem

_ANSWER_SECONDS = 300  # a broken driver can hang CUDA's start
_SEES_EVERY_GPU = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
_KEEPS_EVERY_GPU = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


class Node:
    """A process on one node. It sees the GPUs without reserving them, so a busy node answers."""

    def __init__(self, node: dict[str, Any]) -> None:
        self.address, self.resources = node["NodeManagerAddress"], node["Resources"]
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        remote = ray.remote(num_cpus=0, scheduling_strategy=there, runtime_env=_KEEPS_EVERY_GPU)
        self._actor: Any = remote(_Caller).remote()

    @classmethod
    def all_alive(cls) -> list["Node"]:
        return [cls(node) for node in ray.nodes() if node["Alive"]]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._actor.call.remote(function, *arguments).future()


class _Caller:
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class GpuNodes:
    """Each node is asked once. Its GPUs count only when it has answered that they work."""

    def __init__(self, check: Callable[[], str | None] = gpu_problem) -> None:
        # It reserves nothing, since other jobs may hold the GPUs, and its process ends with it.
        self._check: Any = ray.remote(num_cpus=0, max_calls=1, runtime_env=_SEES_EVERY_GPU)(check)
        self._asked: dict[str, tuple[ray.ObjectRef[str | None], float]] = {}
        self._answers: dict[str, str | None] = {}
        self.working: set[str] = set()
        self.problems: dict[str, str] = {}  # by node id

    def refresh(self, wait: bool = False) -> None:
        """Without `wait`, a node that has just joined is left for a later call."""
        alive = {n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("GPU")}
        for node in alive - self._asked.keys():
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            answer = self._check.options(scheduling_strategy=there).remote()
            self._asked[node] = answer, time.monotonic() + _ANSWER_SECONDS
        for node in alive - self._answers.keys():
            self._collect(node, wait)
        answers = {node: self._answers[node] for node in alive & self._answers.keys()}
        self.working = {node for node, problem in answers.items() if problem is None}
        self.problems = {node: problem for node, problem in answers.items() if problem}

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


def avoiding(nodes: list[str]) -> dict[str, str]:
    """Ray's label selector for every node but these."""
    return {"ray.io/node-id": f"!in({','.join(nodes)})"} if nodes else {}
