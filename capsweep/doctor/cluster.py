"""Examining every node of a Ray cluster, and an all-reduce between them."""

import uuid
from collections.abc import Callable
from typing import Any

import ray
import torch.distributed as dist
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from capsweep.doctor import node, probes
from capsweep.doctor.checks import Result, check, line
from capsweep.sweep.ray import rendezvous
from capsweep.sweep.ray.session import ray_session

_LONGEST_SECONDS = 1800
# The checks see a node's GPUs without reserving them, so that a busy cluster answers too.
_EVERY_GPU = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


class _Examiner:
    def examine(self, counted: float) -> dict[str, Any]:
        return node.examine(counted, lambda _: None)

    def open_store(self) -> dict[str, str]:
        address = ray.util.get_node_ip_address()
        self._store = dist.TCPStore(address, 0, is_master=True, wait_for_workers=False)
        return {"MASTER_ADDR": address, "MASTER_PORT": str(self._store.port)}

    def all_reduce(self, device: str, group: dict[str, Any], store: dict[str, str]) -> Result:
        rendezvous._use_rays_interface()
        return probes.all_reduce([(device, group)], store)


def examine_cluster(
    address: str, say: Callable[[str], None]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The report of each node that answers, and the checks of the whole."""
    with ray_session(address, []):
        alive = [one for one in ray.nodes() if one["Alive"]]
        say(f"Checking {len(alive)} node{'s' * (len(alive) > 1)}, which takes minutes on GPUs")
        examiners = [_examiner_on(one["NodeID"]) for one in alive]
        asked = [
            examiner.examine.remote(one["Resources"].get("GPU", 0))
            for examiner, one in zip(examiners, alive, strict=True)
        ]
        ray.wait(asked, num_returns=len(asked), timeout=_LONGEST_SECONDS)
        nodes, checks, workers = [], [], []
        for examiner, one, answer in zip(examiners, alive, asked, strict=True):
            where = one["NodeManagerAddress"]
            try:
                report = ray.get(answer, timeout=1) | {"address": where}
            except (ray.exceptions.RayError, TimeoutError) as error:
                said = str(error).strip().splitlines()[-1]
                fix = "install the same libraries there as here, and run capsweep doctor on it"
                checks.append(line(where, "failed", f"it gave no report ({said}); {fix}"))
                continue
            nodes.append(report | {"takes_runs": one["Resources"].get("CPU", 0) >= 1})
            if nodes[-1]["takes_runs"]:
                workers.append((examiner, bool(report["gpus"])))
        checks.append(check("nodes", lambda: _alike(nodes, len(workers))))
        on_gpus = any(has_gpus for _, has_gpus in workers)
        members = [examiner for examiner, has_gpus in workers if has_gpus == on_gpus]
        if len(members) > 1:
            say("Checking: all-reduce between nodes")
            between = check("all-reduce", lambda: _all_reduce(members, on_gpus), "warning")
            if between["status"] == "warning":
                between["detail"] += (
                    "; let the nodes reach each other on every port, or name their network in "
                    f"NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME; {node.ALL_REDUCE_FIX}"
                )
            checks.append(between)
    return nodes, checks


def _examiner_on(node_id: str) -> Any:
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    kind: Any = ray.remote(num_cpus=0, scheduling_strategy=there, runtime_env=_EVERY_GPU)(_Examiner)
    return kind.remote()


def _alike(nodes: list[dict[str, Any]], working: int) -> Result:
    for library in ("torch", "numpy"):
        if len(found := {one["versions"].get(library, "none") for one in nodes}) > 1:
            return "warning", f"they have {library} {' and '.join(sorted(found))}; install one"
    if not working:
        return "warning", "none takes runs now, so a study would wait for the autoscaler's nodes"
    return "ok", f"{working} of {len(nodes)} take runs, with the same torch and numpy"


def _all_reduce(members: list[Any], on_gpus: bool) -> Result:
    """With one worker on each node."""
    store = ray.get(members[0].open_store.remote())
    group = {"backend": "nccl" if on_gpus else "gloo", "size": len(members), "one_node": False}
    group["name"] = uuid.uuid4().hex
    asked = [
        member.all_reduce.remote("cuda:0" if on_gpus else "cpu", group | {"rank": rank}, store)
        for rank, member in enumerate(members)
    ]
    results: list[Result] = ray.get(asked, timeout=_LONGEST_SECONDS)
    return next((result for result in results if result[0] != "ok"), results[0])
