"""This machine's background Ray. As a script, it is the process that keeps that Ray up.

The script ends, and Ray with it, once no study has run for a while.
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

import psutil
from filelock import FileLock, Timeout

from capsweep.errors import InputError
from capsweep.executors.state import hardware, make_private, state_folder
from capsweep.files import write_atomically
from capsweep.messages import say
from capsweep.provenance import PACKAGE
from capsweep.service import receipts

_IDLE = "CAPSWEEP_IDLE_SECONDS"
_IDLE_SECONDS = "60"
_CHECK_SECONDS = 2
_START_SECONDS = 400
_SILENT_SECONDS = 120  # after which Ray is taken to have died


@dataclass(frozen=True)
class Background:
    url: str
    token: str
    pid: int
    began: float  # when that process did
    setup: list[str]


def running() -> Background | None:
    try:
        found = Background(**json.loads(_file().read_bytes()))
        keeper = psutil.Process(found.pid)
        is_alive = keeper.status() != psutil.STATUS_ZOMBIE
        return found if is_alive and abs(keeper.create_time() - found.began) < 60 else None
    except (OSError, ValueError, TypeError, psutil.Error):
        return None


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
        queue = RayQueue(JobsApi(head.url, head.token), None)
        this = Background(
            head.url, head.token, os.getpid(), psutil.Process().create_time(), _setup()
        )
        write_atomically(_file(), json.dumps(asdict(this)))
        saved: set[str] = set()

        def is_busy() -> bool:
            """It also saves what Ray will forget."""
            jobs = queue.jobs()
            for job in jobs:
                if job.id not in saved:
                    with suppress(OSError):
                        receipts.write(job.id, ".log", queue.api.logs(job.id))
                    receipts.keep(job, None)
                if job.ended:
                    saved.add(job.id)
            return not all(job.ended for job in jobs)

        last_busy = last_answer = time.monotonic()
        while time.monotonic() - last_answer < _SILENT_SECONDS and running() == this:
            time.sleep(_CHECK_SECONDS)
            with suppress(InputError, Timeout):
                if is_busy():
                    last_busy = time.monotonic()
                last_answer = time.monotonic()
                if time.monotonic() - last_busy > _idle_seconds():
                    with _lock(0):
                        if not is_busy():
                            _file().unlink()
