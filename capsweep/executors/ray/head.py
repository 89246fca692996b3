"""A Ray head for this machine alone, with the Jobs API: on loopback, and with a token."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from capsweep.errors import InputError
from capsweep.executors.machine import local_cpus
from capsweep.executors.ray import private
from capsweep.executors.ray.reaper import reaped
from capsweep.executors.ray.session import home_of_its_own

_LOOPBACK = "127.0.0.1"
_LONGEST_TMPDIR = 16  # bytes; the paths of Ray's sockets start with it
_STARTS = 2  # another program may take a port first
_AGENT_SECONDS = 60  # it runs the jobs, and listens a little after `ray start` has returned
_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Ray would report once that its statistics are off
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "180",
    "RAY_agent_register_timeout_ms": "180000",
}


@dataclass(frozen=True)
class Head:
    url: str
    token: str
    ports: tuple[int, ...]

    def is_up(self) -> bool:
        """A process that is only slow still has its port open."""
        for port in self.ports:
            try:
                socket.create_connection((_LOOPBACK, port), timeout=1).close()
            except OSError as error:
                if isinstance(error, ConnectionRefusedError):
                    return False
        return True


@contextmanager
def local_head() -> Iterator[Head]:
    """Its processes and files go with the block, or with this process. Raises `InputError`."""
    for _ in range(_STARTS):
        with ExitStack() as stack:
            is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
            folder = Path(tempfile.mkdtemp(prefix="capsweep-", dir=None if is_short else "/tmp"))
            marks = stack.enter_context(reaped(folder))
            head = _start(folder, marks)
            if head is not None:
                yield head
                return
    raise InputError("Ray did not start")


def _start(folder: Path, marks: dict[str, str]) -> Head | None:
    token = secrets.token_hex(32)
    (folder / "token").write_text(token)
    variables = os.environ | home_of_its_own(folder) | _SETTINGS | marks
    variables["RAY_AUTH_TOKEN_PATH"] = str(folder / "token")
    for name in ("RAY_AUTH_TOKEN", "RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        variables.pop(name, None)
    port, dashboard_port, agent_port = _free_ports(3)
    command = [
        *(sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--head"),
        f"--node-ip-address={_LOOPBACK}",
        f"--dashboard-host={_LOOPBACK}",
        f"--port={port}",
        f"--dashboard-port={dashboard_port}",
        f"--dashboard-agent-listen-port={agent_port}",
        "--min-worker-port=0",
        "--max-worker-port=0",
        f"--num-cpus={min(local_cpus(), private.utils.get_num_cpus())}",
        f"--temp-dir={folder}",
        "--include-dashboard=true",
        "--disable-usage-stats",
        "--no-monitor",
    ]
    if subprocess.run(command, env=variables, cwd=folder, stdin=subprocess.DEVNULL).returncode:
        return None
    head = Head(f"http://{_LOOPBACK}:{dashboard_port}", token, (port, dashboard_port, agent_port))
    deadline = time.monotonic() + _AGENT_SECONDS
    while not head.is_up():
        if time.monotonic() > deadline:
            return None
        time.sleep(0.2)
    return head


def _free_ports(number: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(number)]
        return [server.getsockname()[1] for server in servers]
