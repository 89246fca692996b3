"""A note on the process that runs a study, for `status` and `stop`.

It lies beside the study's lock, so a copy of the folder does not take it along.
"""

import json
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from capsweep.errors import InputError
from capsweep.executors.state import born, is_alive
from capsweep.files import write_atomically
from capsweep.records.folder import StudyFolder

_SUFFIX = ".driver"
_WRITE_SECONDS = 2
_STOP_SECONDS = 180


@dataclass
class Driver:
    host: str
    pid: int
    born: float
    started: float
    seconds_left: float | None = None
    has_ended: bool = False


class Presence:
    def __init__(self, folder: StudyFolder) -> None:
        self._file = _file(folder)
        self._expected = -math.inf
        self.driver = Driver(socket.gethostname(), os.getpid(), born(os.getpid()), time.time())

    def expect(self, seconds_left: Callable[[], float | None]) -> None:
        if time.monotonic() - self._expected > _WRITE_SECONDS:
            self._expected = time.monotonic()
            self.driver.seconds_left = seconds_left()
            self.write()

    def write(self) -> None:
        with suppress(OSError):  # a full disk is reported by what matters more
            write_atomically(self._file, json.dumps(asdict(self.driver)))


@contextmanager
def present_in(folder: StudyFolder) -> Iterator[Presence]:
    """The caller holds the folder's lock."""
    presence = Presence(folder)
    presence.write()
    try:
        yield presence
    finally:
        presence.driver.has_ended = True
        presence.write()
        if not folder.exists():
            _file(folder).unlink(missing_ok=True)


def last_driver(folder: StudyFolder) -> Driver | None:
    try:
        return Driver(**json.loads(_file(folder).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def names_in(out: Path) -> set[str]:
    """Of the studies that have started there."""
    return {note.name[1:].removesuffix(_SUFFIX) for note in out.glob(f".*{_SUFFIX}")}


def interrupt(folder: StudyFolder) -> None:
    """Stop a running study as Ctrl-C does, and wait until it has saved. Raises `InputError`."""
    driver = last_driver(folder)
    if driver and not driver.has_ended and driver.host != socket.gethostname():
        raise InputError(f"{folder.path} is running on {driver.host}. Stop it there")
    if driver and not driver.has_ended and is_alive(driver.pid, driver.born):
        try:
            with suppress(ProcessLookupError):
                os.kill(driver.pid, signal.SIGINT)
        except PermissionError:
            raise InputError(f"{folder.path} is run by another user") from None
    elif folder.is_running():
        raise InputError(f"{folder.path} is in use, but not by a run on this machine")
    deadline = time.monotonic() + _STOP_SECONDS
    while folder.is_running():
        if time.monotonic() > deadline:
            raise InputError(f"{folder.path} has been told to stop, but is still running")
        time.sleep(0.2)


def _file(folder: StudyFolder) -> Path:
    real = folder.path.resolve()
    return real.with_name(f".{real.name}{_SUFFIX}")
