"""Ending every process of a local Ray, however the command ends.

Ray ties only its first processes to the driver. Workers and agents notice later, if at all, that
it has gone. They all inherit a mark in their environment, by which they are found.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_MARK = "CAPSWEEP_RAY_SESSION"
_MOST_SECONDS = 5  # for a process that cannot be ended, such as one stuck in a driver


@contextmanager
def reaped(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables for Ray's processes, which end with the block or with this process.

    `folder` is this session's alone, and is deleted after them.
    """
    command = [sys.executable, "-P", __file__, str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as reaper:
        try:
            # Without SPT_NOENV, Ray writes a worker's title over its environment.
            yield {_MARK: str(folder), "SPT_NOENV": "1"}
        finally:
            _reap(folder)
            reaper.kill()


def _reap(folder: Path) -> None:
    """Kill the marked processes. One may start another as it ends, so look until none is left."""
    deadline = time.monotonic() + _MOST_SECONDS
    while time.monotonic() < deadline:
        marked = list(_marked(folder))
        if not marked:
            break
        for process in marked:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    shutil.rmtree(folder, ignore_errors=True)


def _marked(folder: Path) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(_MARK) == str(folder):
                yield process


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to every process of a job
    sys.stdin.read()  # returns when the driver has gone
    _reap(Path(sys.argv[1]))
