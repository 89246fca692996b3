"""How the workers of one run find each other.

By default torch listens on every interface, and Gloo uses whatever the host's name resolves to.
That leaves loopback on a laptop, and on Debian and Ubuntu gives 127.0.1.1, which other nodes
cannot reach. NCCL takes the first interface that it finds, which may lead to another network.
So both are given the interface by which Ray's nodes already reach each other.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig

from capsweep.executors.ray.private import TorchBackend, set_torch_variables, set_up_process_group


class Rendezvous(TorchConfig):
    """Ray Train's set-up of torch: NCCL on GPUs and Gloo on CPUs."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        nodes = set(worker_group.execute(lambda: ray.get_runtime_context().get_node_id()))
        if len(nodes) > 1:
            worker_group.execute(use_rays_interface)
            super().on_start(worker_group, backend_config)
            return
        on_gpus = worker_group.get_resources_per_worker().get("GPU", 0) > 0
        file = worker_group.execute_single(0, _new_file)
        worker_group.execute(_use_loopback)
        worker_group.execute(set_torch_variables)
        joining = []
        for rank in range(len(worker_group)):
            joined = worker_group.execute_single_async(
                rank,
                set_up_process_group,
                backend="nccl" if on_gpus else "gloo",
                world_rank=rank,
                world_size=len(worker_group),
                init_method=f"file://{file}",
                timeout_s=backend_config.timeout_s,
            )
            joining.append(joined)
        ray.get(joining)


def _new_file() -> Path:
    """torch deletes it when the group ends."""
    with tempfile.NamedTemporaryFile(prefix="capsweep-", delete=False) as file:
        return Path(file.name)


def use_rays_interface() -> None:
    interface = _interface_of(ray.util.get_node_ip_address())
    if interface:
        for name, value in _variables(interface).items():
            os.environ.setdefault(name, value)


def _use_loopback() -> None:
    interface = _interface_of("127.0.0.1")
    if interface:
        os.environ.update(_variables(interface))


def _variables(interface: str) -> dict[str, str]:
    """Without the `=`, NCCL takes a name as a prefix, so that eth1 matches eth10."""
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}


def _interface_of(address: str) -> str | None:
    for name, addresses in psutil.net_if_addrs().items():
        if any(found.address == address for found in addresses):
            return name
    return None
