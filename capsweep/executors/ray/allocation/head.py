"""The driver's side: how its Ray starts, and how the other nodes are brought in."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.executors.machine import local_cpus
from capsweep.executors.ray import private
from capsweep.executors.ray.allocation import commands, given
from capsweep.formatting import count
from capsweep.messages import say
from capsweep.provenance import PACKAGE
from capsweep.user_code import is_installed

_JOIN_SECONDS = 600  # a first import from a shared disk can take minutes
_LEAVE_SECONDS = 20
_OBJECT_STORE_SHARE = 0.2
_LEAST_OBJECT_STORE = 2**27
_TOKEN = "RAY_AUTH_TOKEN"


@contextmanager
def head_options(home: Path) -> Iterator[dict[str, Any]]:
    """Yields the arguments of `ray.init`, for a Ray that lasts as long as the block."""
    if not given.in_a_job():
        yield {}
        return
    options: dict[str, Any] = {"_temp_dir": str(rays_folder(home))}
    options["num_cpus"] = 0 if given.cpus_here() is None else local_cpus()
    if not given.may_use_gpus():
        options["num_gpus"] = 0
    memory = given.memory_here()
    if memory:
        options["_memory"], options["object_store_memory"] = split_memory(memory)
    others = given.other_nodes()
    if others:
        options["_node_ip_address"] = own_address(towards=_address_of(others[0]))
    with closed_to_others(secrets.token_hex(32)):
        yield options


@contextmanager
def closed_to_others(token: str) -> Iterator[None]:
    """A token that is the job's alone, whatever the user's settings for Ray are."""
    variables = {
        "RAY_AUTH_MODE": "token",
        _TOKEN: token,
        "RAY_enable_metrics_collection": "0",  # the port of the metrics asks for no token
        "RAY_GCS_SERVER_PORT": "0",
    }
    try:
        with environment(variables):
            _reread_token()
            yield
    finally:
        _reread_token()


def _reread_token() -> None:
    private.Config.initialize("")
    private.TokenLoader.instance().reset_cache()


def rays_folder(home: Path) -> Path:
    """Ray opens its folder to all users, so that lies in one which they cannot enter."""
    return home / "r"


def split_memory(memory: int) -> tuple[int, int]:
    """Into the workers' and the object store's. Ray would count the whole node's."""
    object_store = max(int(memory * _OBJECT_STORE_SHARE), _LEAST_OBJECT_STORE)
    return max(memory - object_store, 0), object_store


def own_address(towards: str) -> str:
    """This node's address on the network that leads to the other. Nothing is sent."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(towards, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(f"{socket.gethostname()} cannot reach {towards}: {error}") from None


def _address_of(node: given.Node) -> str:
    return commands.fields(commands.call("scontrol", "show", "node", node.name))["NodeAddr"]


@contextmanager
def other_nodes_joined() -> Iterator[None]:
    """Each node stays until its standard input ends, which it also does if this process dies."""
    others = given.other_nodes()
    with ExitStack() as stack:
        steps: dict[str, subprocess.Popen[bytes]] = {}
        stack.callback(_dismiss, steps)
        for node in others:
            steps[node.name] = _start(node)
        if steps:
            _wait_for(steps)
        if given.in_a_job():
            _say_what_is_used()
        yield


def _start(node: given.Node) -> subprocess.Popen[bytes]:
    """The token goes by a pipe, since anyone can read a command line."""
    command = [
        commands.find("srun"),
        f"--jobid={os.environ['SLURM_JOB_ID']}",
        f"--nodelist={node.name}",
        "--nodes=1",
        "--ntasks=1",
        "--whole",
        f"--gres=gpu:{node.gpus}" if node.gpus else "--gres=none",
        "--overlap",
        "--mpi=none",
        "--export=ALL",
        "--job-name=ray",
        *[sys.executable, "-P", "-m", f"{__package__}.node"],
    ]
    variables = commands.clean_environment()
    variables[private.constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"  # it is told its address
    orders = {
        "token": variables.pop(_TOKEN),
        "head": ray.get_runtime_context().gcs_address,
        "name": node.name,
        "memory": node.memory,
    }
    if not is_installed(PACKAGE.parent):
        paths = [str(PACKAGE.parent), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    step = subprocess.Popen(
        command, stdin=subprocess.PIPE, bufsize=0, env=variables, start_new_session=True
    )
    assert step.stdin is not None
    with suppress(BrokenPipeError):  # `_wait_for` reports it
        step.stdin.write(json.dumps(orders).encode() + b"\n")
    return step


def _wait_for(steps: dict[str, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _JOIN_SECONDS
    while True:
        joined = {node["NodeName"] for node in ray.nodes() if node["Alive"]}
        missing = sorted(steps.keys() - joined)
        if not missing:
            return
        for name in missing:
            if steps[name].poll() is not None:
                raise InputError(
                    f"Ray did not start on the node {name}; the lines above say why. Every node "
                    f"must see {sys.executable} and the study's files at the same paths"
                )
        if time.monotonic() > deadline:
            raise InputError(f"Ray did not start on {', '.join(missing)} in {_JOIN_SECONDS} s")
        time.sleep(0.5)


def _dismiss(steps: dict[str, subprocess.Popen[bytes]]) -> None:
    for step in steps.values():
        assert step.stdin is not None
        step.stdin.close()
    deadline = time.monotonic() + _LEAVE_SECONDS
    for step in steps.values():
        try:
            step.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            step.terminate()  # srun then kills all that it started


def _say_what_is_used() -> None:
    working = [node["Resources"] for node in ray.nodes() if node["Resources"].get("CPU")]
    cpus = sum(int(resources["CPU"]) for resources in working)
    gpus = sum(int(resources.get("GPU", 0)) for resources in working)
    say(
        f"Slurm job {given.job_id()}: {count(cpus, 'CPU')} and {count(gpus, 'GPU')} "
        f"on {count(len(working), 'node')}"
    )
