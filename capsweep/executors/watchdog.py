"""Ending a worker that has hung.

The watchdog is a process of its own, because a hang may hold the GIL or never leave a driver.
"""

import ctypes
import faulthandler
import functools
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from capsweep import heartbeat
from capsweep.formatting import duration

LAST_WORDS = "capsweep's watchdog:"  # on the worker's stderr, before the cause
_STDIN = 0
_STDERR = 2
_SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


@contextmanager
def watched() -> Iterator[None]:
    """This process is killed if the block stops making progress."""
    _start_watchdog()
    with heartbeat.expected():
        yield


def cause_of_hang(silence: heartbeat.Silence) -> str:
    return f"it hung, with no progress for {duration(silence.seconds)}"


@functools.cache
def _start_watchdog() -> subprocess.Popen[bytes]:
    """It lives as long as this process. Its stdin is the file that holds the heart."""
    if sys.platform != "win32":
        faulthandler.register(signal.SIGURG, _STDERR)
    with tempfile.TemporaryFile() as file:
        file.write(bytes(ctypes.sizeof(heartbeat.Heart)))
        file.flush()
        heartbeat.move_to(mmap.mmap(file.fileno(), 0))
        paths = os.pathsep.join(map(os.path.abspath, sys.path))  # this very code
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
            stdin=file,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": paths},
            start_new_session=True,  # which Ctrl-C does not reach
        )


def _watch(worker: psutil.Process) -> None:
    heart = heartbeat.Heart.from_buffer(mmap.mmap(_STDIN, 0))
    silence = heartbeat.Silence(heart)
    while not silence.is_too_long:
        time.sleep(heartbeat.CHECK_SECONDS)
        if not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE:
            return
        if worker.status() not in _SUSPENDED:
            silence.check()
    _end(worker, cause_of_hang(silence))


def _end(worker: psutil.Process, cause: str) -> None:
    if sys.platform != "win32":
        worker.send_signal(signal.SIGURG)  # it prints the stack of each of its threads
        time.sleep(heartbeat.CHECK_SECONDS)
    with suppress(OSError):  # a full disk must not save the worker
        os.write(_STDERR, f"\n{LAST_WORDS} {cause}\n".encode())
    worker.kill()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        _watch(psutil.Process(int(sys.argv[1])))
