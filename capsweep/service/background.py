"""This machine's background Ray. `keep` is the process that holds it.

That process ends, and Ray with it, once no study has run for a while.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from capsweep.errors import InputError
from capsweep.executors.state import born, hardware, is_alive, make_private, state_folder
from capsweep.files import write_atomically
from capsweep.messages import say
from capsweep.provenance import PACKAGE
from capsweep.service import receipts

if TYPE_CHECKING:
    from capsweep.service.ray_queue import RayQueue

_IDLE = "CAPSWEEP_IDLE_SECONDS"
_IDLE_SECONDS = "60"
_CHECK_SECONDS = 2
_START_SECONDS = 400


@dataclass(frozen=True)
class Background:
    url: str
    token: str
    pid: int
    born: float
    setup: list[str]


def running() -> Background | None:
    try:
        found = Background(**json.loads(_file().read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return found if is_alive(found.pid, found.born) else None


@contextmanager
def kept_up() -> Iterator[Background]:
    """Starts it if need be. It does not end during the block. Raises `InputError`."""
    _idle_seconds()
    with _lock():
        found = running() or _start()
        if found.setup != _setup():
            raise InputError(
                f"the background Ray was started with another Python ({found.setup[0]}), capsweep "
                "or choice of CPUs and GPUs. Submit from there, or wait until it has ended, a "
                "minute after its last study"
            )
        yield found


def _file() -> Path:
    return state_folder() / "background.json"


def _lock(seconds: float = -1) -> FileLock:
    return FileLock(make_private(state_folder()) / "background.lock", timeout=seconds)


def _setup() -> list[str]:
    return [sys.prefix, str(PACKAGE), hardware()]


def _idle_seconds() -> int:
    given = os.environ.get(_IDLE, _IDLE_SECONDS)
    if not given.isdecimal():
        raise InputError(f"{_IDLE} is {given!r}, not a whole number")
    return int(given)


def _start() -> Background:
    say("Starting Ray in the background. It ends by itself when it is idle")
    log = state_folder() / "background.log"
    program = f"import sys; sys.path.append({str(PACKAGE.parent)!r}); import {__name__} as it; "
    with log.open("wb") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-c", program + "it.keep()"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_SECONDS
    try:
        while keeper.poll() is None and time.monotonic() < deadline:
            found = running()
            if found:
                return found
            time.sleep(0.2)
        raise InputError(f"the background Ray did not start. {log} says why")
    except BaseException:
        keeper.terminate()
        raise


def keep() -> None:
    from capsweep.executors.ray.head import local_head
    from capsweep.executors.ray.jobs_api import JobsApi
    from capsweep.service.ray_queue import RayQueue

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with local_head() as head:
        archivist = _Archivist(RayQueue(JobsApi(head.url, head.token), None))
        this = Background(head.url, head.token, os.getpid(), born(os.getpid()), _setup())
        write_atomically(_file(), json.dumps(asdict(this)))
        last_busy = time.monotonic()
        while head.is_up():
            time.sleep(_CHECK_SECONDS)
            with suppress(InputError, Timeout):
                if archivist.save_and_see_if_busy():
                    last_busy = time.monotonic()
                elif time.monotonic() - last_busy > _idle_seconds():
                    with _lock(0):
                        if not archivist.save_and_see_if_busy():
                            _file().unlink(missing_ok=True)
                            return


class _Archivist:
    """Saves each job's state and log, which Ray will forget."""

    def __init__(self, queue: "RayQueue") -> None:
        self._queue = queue
        self._lengths: dict[str, int] = {}
        self._ended: set[str] = set()

    def save_and_see_if_busy(self) -> bool:
        jobs = [job for job in self._queue.jobs() if job.id not in self._ended]
        for job in jobs:
            log = self._queue.api.logs(job.id)
            with suppress(OSError):
                if len(log) != self._lengths.get(job.id):
                    receipts.write(job.id, ".log", log)
                    self._lengths[job.id] = len(log)
                if job.ended:
                    receipts.file_of(job.id, ".env").unlink(missing_ok=True)
                    self._ended.add(job.id)
            receipts.keep(job, None)
        return not all(job.ended for job in jobs)
