"""Copies run records elsewhere from a thread, so that a slow server never stalls training."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from capsweep.records.record import RunRecord
from capsweep.records.store import cause

_log = logging.getLogger(__name__)
_PAUSE_SECONDS = 0.5  # lets the epochs of quick runs gather into one call
_RETRY_SECONDS = 5.0


class Destination(Protocol):
    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Store what is new in the records, yielding each one's id here and there."""


class Mirror:
    """A destination's only writer. After an error it connects again and offers every record."""

    def __init__(self, name: str, connect: Callable[[], Destination]) -> None:
        self.name = name
        self.ids: dict[str, str] = {}
        self.caught_up = False  # set on closing
        self._connect = connect
        self._records: dict[str, RunRecord] = {}
        self._changed: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._problem: str | None = None
        self._progressed = time.monotonic()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def update(self, record: RunRecord) -> None:
        with self._lock:
            self._records[record.id] = record.model_copy()
            self._changed.add(record.id)

    def close(self, patience: float, longest: float = float("inf")) -> str | None:
        """Wait while the destination keeps answering. Returns why it is behind, if it is."""
        started = self._progressed = time.monotonic()
        self._closing.set()
        while self._thread.is_alive():
            now = time.monotonic()
            if now - self._progressed > patience or now - started > longest:
                return self._problem or "it did not answer in time"
            self._thread.join(0.1)
        self.caught_up = self._problem is None
        return self._problem

    def _work(self) -> None:
        destination = None
        while True:
            last_round = self._closing.is_set()
            try:
                everything = destination is None
                destination = destination or self._connect()
                for record_id, run_id in destination.write(
                    self._take(everything, last_round), last_round
                ):
                    self.ids[record_id] = run_id
                    self._progressed = time.monotonic()
                self._problem = None
            except Exception as error:  # whatever a server, a driver or a disk can raise
                _log.warning("%s is behind", self.name, exc_info=self._problem is None)
                self._problem = cause(error)
                destination = None
            if last_round:
                return
            self._closing.wait(_PAUSE_SECONDS if destination else _RETRY_SECONDS)

    def _take(self, everything: bool, unfinished: bool) -> list[RunRecord]:
        with self._lock:
            changed, self._changed = self._changed, set()
            if everything:
                changed = set(self._records)
            elif unfinished:
                changed |= {key for key, run in self._records.items() if run.status == "running"}
            return sorted((self._records[key] for key in changed), key=lambda run: run.seed)
