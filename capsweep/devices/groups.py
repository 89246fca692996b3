"""Joining processes of our own into a group, as the workers of a run are joined."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from capsweep.data_parallel import WorkerGroup
from capsweep.devices.processes import START_SECONDS


def join(device: torch.device, group: dict[str, Any] | None) -> WorkerGroup:
    """`group` has a backend, a rank, a size and a name.

    With `one_node` the name is a file's. Otherwise it marks a corner of the store at
    `$MASTER_ADDR` and `$MASTER_PORT`.
    """
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if group is None:
        return WorkerGroup(device)
    store: dist.Store
    if group["one_node"]:
        store = dist.FileStore(group["name"], group["size"])
    else:
        address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        server = dist.TCPStore(address, port, timeout=timedelta(seconds=START_SECONDS))
        store = dist.PrefixStore(group["name"], server)
    dist.init_process_group(
        group["backend"], store=store, rank=group["rank"], world_size=group["size"]
    )
    return WorkerGroup(device, group["rank"], group["size"])
