"""Examining every node of a Ray cluster, and an all-reduce between them."""

import uuid
from concurrent.futures import wait
from typing import Any

import torch.distributed as dist

from capsweep.doctor import node
from capsweep.doctor.checks import Result, check, line
from capsweep.executors.ray import rendezvous
from capsweep.executors.ray.nodes import Node
from capsweep.executors.ray.session import ray_session
from capsweep.formatting import count
from capsweep.messages import listening, say

_LONGEST_SECONDS = 1800
_stores: list[dist.TCPStore] = []  # each must outlast the call that opens it


def _open_store(address: str) -> dict[str, str]:
    _stores.append(dist.TCPStore(address, 0, is_master=True, wait_for_workers=False))
    return {"MASTER_ADDR": address, "MASTER_PORT": str(_stores[-1].port)}


def _take_part(device: str, group: dict[str, Any], store: dict[str, str]) -> Result:
    rendezvous.use_rays_interface()
    return node.try_all_reduce([(device, group)], store)


def _examine_quietly(counted_gpus: float) -> dict[str, Any]:
    with listening(lambda line: None):
        return node.examine(counted_gpus)


def examine_cluster(address: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The report of each node that answers, and the checks of the whole."""
    reports = []
    checks = []
    workers = []  # the nodes that take runs
    gpu_workers = []
    with ray_session(address, []):
        alive = Node.all_alive()
        say(f"Checking {count(len(alive), 'node')}, which takes minutes on GPUs")
        asked = [one.call(_examine_quietly, one.resources.get("GPU", 0)) for one in alive]
        wait(asked, _LONGEST_SECONDS)
        for one, answer in zip(alive, asked, strict=True):
            try:
                report = answer.result(timeout=1)
            except Exception as error:  # whatever the node raised, or a time-out
                said = (str(error).strip() or type(error).__name__).splitlines()[-1]
                fix = "install the same libraries there as here, and run capsweep doctor on it"
                checks.append(line(one.address, "failed", f"it gave no report ({said}); {fix}"))
                continue
            takes_runs = one.resources.get("CPU", 0) >= 1
            reports.append(report | {"address": one.address, "takes_runs": takes_runs})
            if takes_runs:
                workers.append(one)
            if takes_runs and report["gpus"]:
                gpu_workers.append(one)
        checks.append(check("nodes", lambda: _alike(reports, len(workers))))
        members = gpu_workers or workers
        if len(members) > 1:
            checks.append(_check_between_nodes(members, on_gpus=bool(gpu_workers)))
    return reports, checks


def _check_between_nodes(members: list[Node], on_gpus: bool) -> dict[str, Any]:
    say("Checking: all-reduce between nodes")
    result = check("all-reduce", lambda: _all_reduce(members, on_gpus), "warning")
    if result["status"] == "warning":
        result["detail"] += (
            "; let the nodes reach each other on every port, or name their network in "
            f"NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME; {node.ALL_REDUCE_FIX}"
        )
    return result


def _alike(nodes: list[dict[str, Any]], working: int) -> Result:
    for library in ("torch", "numpy"):
        found = {report["versions"].get(library, "none") for report in nodes}
        if len(found) > 1:
            return "warning", f"they have {library} {' and '.join(sorted(found))}; install one"
    if not working:
        return "warning", "none takes runs now, so a study would wait for the autoscaler's nodes"
    return "ok", f"{working} of {len(nodes)} take runs, with the same torch and numpy"


def _all_reduce(members: list[Node], on_gpus: bool) -> Result:
    """Try an all-reduce with one worker on each node."""
    store = members[0].call(_open_store, members[0].address).result()
    group = {"backend": "nccl" if on_gpus else "gloo", "size": len(members), "one_node": False}
    group["name"] = uuid.uuid4().hex
    device = "cuda:0" if on_gpus else "cpu"
    asked = []
    for rank, member in enumerate(members):
        asked.append(member.call(_take_part, device, group | {"rank": rank}, store))
    results: list[Result] = [answer.result(_LONGEST_SECONDS) for answer in asked]
    for status, detail in results:
        if status != "ok":
            return status, detail
    return results[0]
