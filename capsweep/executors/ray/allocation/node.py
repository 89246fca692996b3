"""What `srun` starts on each of the other nodes: a Ray node that lasts until its input ends."""

import json
import select
import signal
import sys
from pathlib import Path
from typing import Any

from capsweep.environment import environment
from capsweep.executors.machine import local_cpus
from capsweep.executors.ray import private
from capsweep.executors.ray.allocation import given, head
from capsweep.executors.ray.reaper import reaped
from capsweep.executors.ray.session import own_folder
from capsweep.executors.signals import hangup_blocked

_CHECK_SECONDS = 2


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    for number in (signal.SIGTERM, signal.SIGUSR1):  # the driver decides when the study stops
        signal.signal(number, lambda *_: None)
    home, _ = own_folder()
    with reaped(home) as mark, environment(mark), head.closed_to_others(orders["token"]):
        with hangup_blocked():
            node = _join(orders, home)
        while not select.select([sys.stdin], [], [], _CHECK_SECONDS)[0]:
            if not node.remaining_processes_alive():
                sys.exit(f"Ray has ended on the node {orders['name']}")


def _join(orders: dict[str, Any], home: Path) -> Any:
    """Unlike `ray start`, this leaves every port for the system to choose."""
    memory = object_store = None
    if orders["memory"]:
        memory, object_store = head.split_memory(orders["memory"])
    heads_host = orders["head"].rpartition(":")[0].strip("[]")
    parameters = private.RayParams(
        gcs_address=orders["head"],
        node_ip_address=head.own_address(towards=heads_host),
        node_name=orders["name"],
        num_cpus=local_cpus(),
        num_gpus=None if given.may_use_gpus() else 0,
        memory=memory,
        object_store_memory=object_store,
        temp_dir=str(head.rays_folder(home)),
        dashboard_agent_listen_port=0,
    )
    return private.Node(parameters, shutdown_at_exit=False)


if __name__ == "__main__":
    main()
