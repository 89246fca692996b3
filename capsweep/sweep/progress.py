"""Progress on stderr: a live view on a terminal, and plain lines elsewhere."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from capsweep.formatting import count, duration, format_value, show
from capsweep.metrics import MAIN, is_percentage, objective_direction, own_directions, own_paths
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord


class RunCounts:
    """Of the runs that are not superseded. Each update costs the same, however many there are."""

    def __init__(self, manifest: Manifest, records: Iterable[RunRecord]) -> None:
        self.expected = {name: entry.most_runs for name, entry in manifest.variants.items()}
        self.counts: Counter[str] = Counter()
        self.running: dict[str, RunRecord] = {}
        self.metric = _shown_metric(manifest)
        self.best: RunRecord | None = None
        self.epochs = 0
        self._seen: dict[str, tuple[str, int]] = {}
        self._started: Counter[str] = Counter()
        for record in records:
            self.update(record)

    def update(self, run: RunRecord) -> bool:
        """Returns whether the run has just ended."""
        status, epochs = self._seen.pop(run.id, ("", 0))
        self.running.pop(run.id, None)
        self.epochs -= epochs
        if status:
            self.counts[status] -= 1
            self._started[run.variant] -= 1
        if run.stage == "superseded":
            return False
        trained = 0 if run.copy_of else len(run.history)
        self._seen[run.id] = (run.status, trained)
        self.epochs += trained
        self.counts[run.status] += 1
        self._started[run.variant] += 1
        if run.status == "running":
            self.running[run.id] = run
        validated = run.status == "done" and self.metric in run.history[-1]
        if validated and (self.best is None or self._merit(run) > self._merit(self.best)):
            self.best = run.model_copy()
        return run.status not in ("running", status)

    def _merit(self, run: RunRecord) -> float:
        direction = objective_direction(self.metric, own_directions(run.config.metric_entries()))
        return direction * run.history[-1][self.metric]

    @property
    def left(self) -> int:
        """Runs not yet started; fewer may be needed."""
        return sum(max(0, most - self._started[name]) for name, most in self.expected.items())

    def epochs_left(self) -> float:
        """Takes the runs to come to be as long as those that have ended, pruned ones included."""
        running = [run for run in self.running.values() if not run.copy_of]
        under_way = sum(len(run.history) for run in running)
        planned = sum(run.config.train.epochs for run in running)
        ended = len(self._seen) - len(running)
        typical = (self.epochs - under_way + planned) / max(ended + len(running), 1)
        return planned - under_way + self.left * typical

    def settled(self, manifest: Manifest) -> Manifest:
        """The manifest, with the numbers of runs that the variants really came to."""
        variants = {
            name: entry.model_copy(update={"most_runs": self._started[name]})
            for name, entry in manifest.variants.items()
        }
        return manifest.model_copy(update={"variants": variants})

    def summary(self, unfinished: str = "running") -> str:
        parts = [f"{self.counts['done']} done"]
        parts += [
            f"{self.counts[kind]} {kind}" for kind in ("pruned", "failed") if self.counts[kind]
        ]
        line = ", ".join([*parts, f"{len(self.running)} {unfinished}", f"{self.left} left"])
        if self.best:
            line += f"; best run so far {_value(self.best, self.metric)} {self.metric}"
            line += f" ({self.best.label})"
        return line


def _shown_metric(manifest: Manifest) -> str:
    """What the searches optimise on validation, if they agree; otherwise the error."""
    searches = filter(None, (entry.settings.get("search") for entry in manifest.variants.values()))
    first, *others = {search["objective"][0] for search in searches} or {MAIN}
    return first if first.startswith("val_") and not others else MAIN


def _value(run: RunRecord, metric: str) -> str:
    value = run.history[-1][metric]
    is_own = metric.removeprefix("val_") in own_paths(run.config.metrics)
    return f"{value:.2f}%" if is_percentage(metric) and not is_own else format_value(value, 5)


def describe(run: RunRecord, metric: str = MAIN) -> str:
    """One line on a run as it stands."""
    line = f"{run.label} seed {run.seed}: "
    if run.status == "running":
        line += f"epoch {len(run.history)} of {run.config.train.epochs}"
    else:
        line += run.status
    if run.history and metric in run.history[-1] and run.status != "failed":
        line += f", {metric} {_value(run, metric)}"
    if "test_error" in run.scores:
        line += f", test_error {run.scores['test_error']:.2f}%"
    line += ", reused" * bool(run.copy_of)
    return f"{line} ({run.cause})" if run.cause else line


_log = logging.getLogger(__name__)
_MOST_RUNS_SHOWN = 8
_LONGEST_SILENCE_SECONDS = 30


class ProgressView:
    """Holds on to the real stderr, so it keeps working while libraries' output is redirected."""

    def __init__(self, manifest: Manifest, records: Iterable[RunRecord], show_traces: bool) -> None:
        self.run_counts = RunCounts(manifest, records)
        self._name, self._show_traces = manifest.name, show_traces
        self._stream = sys.stderr
        self._lock = threading.Lock()  # the live view draws from its own thread
        self._first_epoch: tuple[float, int] | None = None
        self._earlier_epochs = self.run_counts.epochs
        self._last_said = time.monotonic()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if earlier := self.run_counts.counts.total():
            self.say(f"Resuming {self._name}, which has {count(earlier, 'run')}")
        else:
            self.say(f"Starting {self._name}: up to {count(self.run_counts.left, 'run')}")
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
                show(f"{line}\n", self._stream)

    def trace(self, run: str, trace: str) -> None:
        """A failed run's traceback goes to the log, and under `--debug` here too."""
        if trace:
            _log.error("%s failed:\n%s", run, trace)
            if self._show_traces:
                self.say(trace)

    def expect(self, variant: str, runs: int) -> None:
        self.run_counts.expected[variant] = runs

    def update(self, run: RunRecord) -> None:
        with self._lock:
            ended = self.run_counts.update(run)
        if self._first_epoch is None and self.run_counts.epochs > self._earlier_epochs:
            self._first_epoch = (time.monotonic(), self.run_counts.epochs)
        if self._live:
            if ended:
                self.say(describe(run, self.run_counts.metric))
        elif ended or time.monotonic() - self._last_said > _LONGEST_SILENCE_SECONDS:
            self.say(f"{describe(run, self.run_counts.metric)} [{self._summary()}]")

    def _summary(self) -> str:
        """The pace is taken from the first epoch's end, which leaves start-up out of it."""
        started, epochs = self._first_epoch or (0, self.run_counts.epochs)
        if self.run_counts.epochs < epochs + 3 or not (left := self.run_counts.epochs_left()):
            return self.run_counts.summary()
        pace = (time.monotonic() - started) / (self.run_counts.epochs - epochs)
        return f"{self.run_counts.summary()}; about {duration(left * pace)} to go"

    def _draw(self) -> Group:
        with self._lock:
            run_counts, running = self.run_counts, list(self.run_counts.running.values())
            lines = [f"  {describe(run, run_counts.metric)}" for run in running[:_MOST_RUNS_SHOWN]]
            if len(running) > _MOST_RUNS_SHOWN:
                lines.append(f"  and {len(running) - _MOST_RUNS_SHOWN} more")
            bar = ProgressBar(
                max(run_counts.epochs + run_counts.epochs_left(), 1), run_counts.epochs
            )
            line = Padding(bar, 0)  # a bar alone does not end its line
            return Group(line, Text(self._summary(), style="bold"), *map(Text, lines))
