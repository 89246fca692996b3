"""Where studies post their claims. A claim that is not renewed lapses."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Protocol

import psutil

from capsweep.executors.sharing.division import Claim
from capsweep.executors.state import hardware, make_private, state_folder

_RENEW_SECONDS = 5
_LAPSE_SECONDS = 30


class Store(Protocol):
    """Holds one text for each study."""

    def put(self, text: str) -> None: ...

    def remove(self) -> None: ...

    def others(self) -> list[str]: ...


class Board:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._claim: Claim | None = None
        self._lock = threading.Lock()

    def post(self, claim: Claim) -> None:
        if claim != self._claim:
            self._claim = claim
            self._renew()

    def others(self) -> list[Claim]:
        claims = []
        for text in self._store.others():
            with suppress(ValueError, TypeError, KeyError):  # another release may have written it
                posted = json.loads(text)
                if time.time() - posted["time"] < _LAPSE_SECONDS:
                    claims.append(Claim(**posted["claim"]))
        return claims

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        """A thread renews the claim, since the driver may be busy for minutes."""
        ended = threading.Event()

        def renew() -> None:
            while not ended.wait(_RENEW_SECONDS):
                self._renew()

        thread = threading.Thread(target=renew, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join(_RENEW_SECONDS)
            self._store.remove()

    def _renew(self) -> None:
        with self._lock:
            if self._claim is not None:
                self._store.put(json.dumps({"time": time.time(), "claim": asdict(self._claim)}))


class MachineStore:
    """A file for each of this user's studies. Where none can be written, a study goes on alone."""

    def __init__(self, name: str) -> None:
        self._folder = state_folder() / "claims" / hardware()
        self._file = self._folder / f"{os.getpid()}-{name}.json"

    def put(self, text: str) -> None:
        with suppress(OSError):
            partial = make_private(self._folder) / f"{self._file.stem}.partial"
            partial.write_text(text)
            partial.replace(self._file)

    def remove(self) -> None:
        with suppress(OSError):
            self._file.unlink()

    def others(self) -> list[str]:
        texts = []
        with suppress(OSError):
            for file in self._folder.glob("*.json"):
                with suppress(OSError, ValueError):
                    if not psutil.pid_exists(int(file.name.partition("-")[0])):
                        file.unlink()
                    elif file != self._file:
                        texts.append(file.read_text())
        return texts
