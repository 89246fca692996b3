"""Examining every node of a Ray cluster, and an all-reduce between them."""

import uuid
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

import torch.distributed as dist

from capsweep.doctor import node
from capsweep.doctor.checks import Result, check, line
from capsweep.executors.ray import rendezvous
from capsweep.executors.ray.nodes import Node
from capsweep.executors.ray.session import ray_session
from capsweep.formatting import count

_LONGEST_SECONDS = 1800
_stores: list[dist.TCPStore] = []  # each must outlast the call that opens it


def _open_store(address: str) -> dict[str, str]:
    _stores.append(dist.TCPStore(address, 0, is_master=True, wait_for_workers=False))
    return {"MASTER_ADDR": address, "MASTER_PORT": str(_stores[-1].port)}


def _take_part(device: str, group: dict[str, Any], store: dict[str, str]) -> Result:
    rendezvous.use_rays_interface()
    return node.all_reduce([(device, group)], store)


def examine_cluster(
    address: str, say: Callable[[str], None]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The report of each node that answers, and the checks of the whole."""
    with ray_session(address, []):
        alive = Node.all_alive()
        say(f"Checking {count(len(alive), 'node')}, which takes minutes on GPUs")
        asked = [
            one.call(node.examine, one.resources.get("GPU", 0), lambda _: None) for one in alive
        ]
        wait(asked, _LONGEST_SECONDS)
        nodes, checks, workers = [], [], []
        for one, answer in zip(alive, asked, strict=True):
            try:
                report = answer.result(timeout=1) | {"address": one.address}
            except Exception as error:  # whatever the node raised, or a time-out
                said = (str(error).strip() or type(error).__name__).splitlines()[-1]
                fix = "install the same libraries there as here, and run capsweep doctor on it"
                checks.append(line(one.address, "failed", f"it gave no report ({said}); {fix}"))
                continue
            nodes.append(report | {"takes_runs": one.resources.get("CPU", 0) >= 1})
            if nodes[-1]["takes_runs"]:
                workers.append((one, bool(report["gpus"])))
        checks.append(check("nodes", lambda: _alike(nodes, len(workers))))
        on_gpus = any(has_gpus for _, has_gpus in workers)
        members = [one for one, has_gpus in workers if has_gpus == on_gpus]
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


def _alike(nodes: list[dict[str, Any]], working: int) -> Result:
    for library in ("torch", "numpy"):
        if len(found := {one["versions"].get(library, "none") for one in nodes}) > 1:
            return "warning", f"they have {library} {' and '.join(sorted(found))}; install one"
    if not working:
        return "warning", "none takes runs now, so a study would wait for the autoscaler's nodes"
    return "ok", f"{working} of {len(nodes)} take runs, with the same torch and numpy"


def _all_reduce(members: list[Node], on_gpus: bool) -> Result:
    """With one worker on each node."""
    store = members[0].call(_open_store, members[0].address).result()
    group = {"backend": "nccl" if on_gpus else "gloo", "size": len(members), "one_node": False}
    group["name"] = uuid.uuid4().hex
    asked = [
        member.call(_take_part, "cuda:0" if on_gpus else "cpu", group | {"rank": rank}, store)
        for rank, member in enumerate(members)
    ]
    results: list[Result] = [one.result(_LONGEST_SECONDS) for one in asked]
    return next((result for result in results if result[0] != "ok"), results[0])
