"""Copies run records elsewhere from a thread, so that a slow server never stalls training."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from capsweep.messages import say
from capsweep.records.record import RunRecord
from capsweep.tracking.store import cause, is_busy, own_server

_log = logging.getLogger(__name__)
_PAUSE_SECONDS = 2.0  # lets the epochs of quick runs gather into one call
_RETRY_SECONDS = 5.0
_PATIENCE_SECONDS = 30  # for a destination that has stopped making progress
_PATIENCE_SECONDS_IF_EMBEDDED = 300  # other studies may be creating the store, or writing to it
_LAST_ROUNDS_IF_BUSY = 5
_SECONDS_AFTER_CTRL_C = 3


class Destination(Protocol):
    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Store what is new in the records, yielding each one's id here and there.

        Once the driver has `stopped`, no run may be left open there.
        """


class Mirror:
    """A destination's only writer. After an error it connects again and offers every record."""

    def __init__(self, name: str, connect: Callable[[], Destination]) -> None:
        self.name = name
        self.ids: dict[str, str] = {}
        self.caught_up = False  # set on closing
        self._connect = connect
        is_embedded = name == "MLflow" and own_server() is None
        self._patience = _PATIENCE_SECONDS_IF_EMBEDDED if is_embedded else _PATIENCE_SECONDS
        self._records: dict[str, RunRecord] = {}
        self._changed: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._giving_up = threading.Event()
        self._has_written = False
        self._problem: str | None = None
        self._progressed = time.monotonic()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def update(self, record: RunRecord) -> None:
        with self._lock:
            self._records[record.id] = record.model_copy()
            self._changed.add(record.id)

    def close(self, interrupted: bool = False) -> str | None:
        """Wait while the destination keeps answering. Returns why it is behind, if it is.

        After an interruption it gets a few seconds to catch up, and then only ends its open runs.
        """
        self._progressed = time.monotonic()
        self._closing.set()
        try:
            self._wait(_SECONDS_AFTER_CTRL_C if interrupted else math.inf)
        finally:
            cut_short = self._thread.is_alive()
            if cut_short:
                self._giving_up.set()
                if self._has_written:
                    self._wait(_SECONDS_AFTER_CTRL_C if self._problem else math.inf)
        self.caught_up = self._problem is None and not cut_short
        if self.caught_up:
            return None
        return self._problem or "it did not answer in time"

    def _wait(self, longest: float) -> None:
        started = time.monotonic()
        while self._thread.is_alive():
            now = time.monotonic()
            if now - self._progressed > self._patience or now - started > longest:
                return
            time.sleep(0.02)  # an interrupted `join` can take a live thread for dead

    def _work(self) -> None:
        destination = None
        last_rounds = 0
        while True:
            last_round = self._closing.is_set()
            try:
                everything = destination is None
                if destination is None:
                    destination = self._connect()
                records = self._take(everything, unfinished=last_round)
                self._write(destination, records, stopped=last_round)
                self._problem = None
            except Exception as error:  # whatever a server, a driver or a disk can raise
                _log.warning("%s is behind", self.name, exc_info=self._problem is None)
                destination = None
                if last_round and is_busy(error) and not self._giving_up.is_set():
                    last_rounds += 1
                    last_round = last_rounds >= _LAST_ROUNDS_IF_BUSY
                if last_round and self._has_written:  # one record's fault must not leave runs open
                    with suppress(Exception):
                        _end_open_runs(self._connect())
                self._problem = cause(error)
            if last_round:
                return
            self._closing.wait(_PAUSE_SECONDS if destination else _RETRY_SECONDS)

    def _write(self, destination: Destination, records: list[RunRecord], stopped: bool) -> None:
        self._has_written = True
        if not self._giving_up.is_set():
            for record_id, run_id in destination.write(records, stopped):
                self.ids[record_id] = run_id
                self._progressed = time.monotonic()
                if self._giving_up.is_set():
                    break
        if self._giving_up.is_set():
            _end_open_runs(destination)

    def _take(self, everything: bool, unfinished: bool) -> list[RunRecord]:
        """The records to write now: the changed ones, and any others that are asked for."""
        with self._lock:
            changed = self._changed
            self._changed = set()
            if everything:
                changed = set(self._records)
            elif unfinished:
                changed |= {key for key, run in self._records.items() if run.status == "running"}
            return sorted((self._records[key] for key in changed), key=lambda run: run.seed)


def _end_open_runs(destination: Destination) -> None:
    list(destination.write([], True))  # a generator does nothing until it is read


@contextmanager
def mirrored(
    name: str, connect: Callable[[], Destination], records: Iterable[RunRecord], warn: bool = True
) -> Iterator[Mirror]:
    """A mirror for the length of a block, which starts with these records.

    With `warn`, the user is told if it is still behind at the end.
    """
    mirror = Mirror(name, connect)
    interrupted = False
    try:
        for record in records:
            mirror.update(record)
        yield mirror
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        problem = mirror.close(interrupted)
        if problem and warn:
            say(f"{name} is behind ({problem}). The same command brings it up to date.")
