"""Progress on stderr: a live view on a terminal, and plain lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.report.tally import Tally, describe
from capsweep.spelling import count, duration

_log = logging.getLogger(__name__)
_MOST_RUNS_SHOWN = 8
_LONGEST_SILENCE_SECONDS = 30


class ProgressView:
    """Holds on to the real stderr, so it keeps working while libraries' output is redirected."""

    def __init__(self, manifest: Manifest, records: Iterable[RunRecord], show_traces: bool) -> None:
        self.tally = Tally(manifest, records)
        self._name, self._show_traces = manifest.name, show_traces
        self._stream = sys.stderr
        self._lock = threading.Lock()  # the live view draws from its own thread
        self._first_epoch: tuple[float, int] | None = None
        self._earlier_epochs = self.tally.epochs
        self._last_said = time.monotonic()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if earlier := self.tally.counts.total():
            self.say(f"Resuming {self._name}, which has {count(earlier, 'run')}")
        else:
            self.say(f"Starting {self._name}: up to {count(self.tally.left, 'run')}")
        console = Console(file=self._stream)
        if self._stream.isatty() and not console.is_dumb_terminal and not self._show_traces:
            self._live = Live(
                console=console,
                get_renderable=self._draw,
                refresh_per_second=2,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def say(self, line: str) -> None:
        self._last_said = time.monotonic()
        with suppress(OSError):  # a closed terminal must not end the study
            if self._live:
                self._live.console.print(Text(line))
            else:
                print(line, file=self._stream, flush=True)

    def trace(self, run: str, trace: str) -> None:
        """A failed run's traceback goes to the log, and under `--debug` here too."""
        if trace:
            _log.error("%s failed:\n%s", run, trace)
            if self._show_traces:
                self.say(trace)

    def expect(self, variant: str, runs: int) -> None:
        self.tally.expected[variant] = runs

    def update(self, run: RunRecord) -> None:
        with self._lock:
            ended = self.tally.update(run)
        if self._first_epoch is None and self.tally.epochs > self._earlier_epochs:
            self._first_epoch = (time.monotonic(), self.tally.epochs)
        if self._live:
            if ended:
                self.say(describe(run))
        elif ended or time.monotonic() - self._last_said > _LONGEST_SILENCE_SECONDS:
            self.say(f"{describe(run)} [{self._summary()}]")

    def _summary(self) -> str:
        """The pace is taken from the first epoch's end, which leaves start-up out of it."""
        started, epochs = self._first_epoch or (0, self.tally.epochs)
        if self.tally.epochs < epochs + 3 or not (left := self.tally.epochs_left()):
            return self.tally.summary()
        pace = (time.monotonic() - started) / (self.tally.epochs - epochs)
        return f"{self.tally.summary()}; about {duration(left * pace)} to go"

    def _draw(self) -> Group:
        with self._lock:
            tally, running = self.tally, list(self.tally.running.values())
            lines = [f"  {describe(run)}" for run in running[:_MOST_RUNS_SHOWN]]
            if len(running) > _MOST_RUNS_SHOWN:
                lines.append(f"  and {len(running) - _MOST_RUNS_SHOWN} more")
            bar = ProgressBar(max(tally.epochs + tally.epochs_left(), 1), tally.epochs)
            line = Padding(bar, 0)  # a bar alone does not end its line
            return Group(line, Text(self._summary(), style="bold"), *map(Text, lines))
