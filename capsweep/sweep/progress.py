"""Progress on stderr: a live view on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from statistics import fmean
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from capsweep.formatting import count, duration, format_value, show
from capsweep.metrics import MAIN, is_percentage, objective_direction, own_directions, own_paths
from capsweep.planning import budget
from capsweep.planning.plan import Plan
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord


class RunCounts:
    """Of the runs that are not superseded. Each update costs the same, however many there are."""

    def __init__(self, manifest: Manifest, records: Iterable[RunRecord]) -> None:
        self.counts: Counter[str] = Counter()
        self.running: dict[str, RunRecord] = {}
        self.metric = _shown_metric(manifest)
        self.best: RunRecord | None = None
        self.epochs = 0
        self._rows = manifest.variants
        self._remaining: dict[str, int] = {}
        self._spent: dict[str, float] = {}  # by the rows that have a budget
        self._epochs_left: dict[str, float] = {}  # by those whose searcher has yet to pick
        self._seen: dict[str, tuple[str, int]] = {}  # each run's status and trained epochs
        for record in records:
            self.update(record)

    def expect(self, name: str, plan: Plan) -> None:
        """Take a row's plan as it now is."""
        row = self._rows[name]
        self._remaining[name] = plan.remaining.runs(row.search)
        if row.budget:
            self._spent[name] = budget.spent(plan.trials)
        self._epochs_left.pop(name, None)
        if plan.remaining.budget:
            lengths = [trial.proposal.config.train.epochs for trial in plan.trials]
            runs = plan.remaining.budget + plan.remaining.final_runs
            self._epochs_left[name] = runs * fmean(lengths or [row.fewest_epochs])

    @property
    def budget(self) -> float:
        """Of all rows."""
        return sum(self._rows[name].budget or 0 for name in self._spent)

    def update(self, run: RunRecord) -> bool:
        """Returns whether the run has just ended."""
        status, epochs = self._seen.pop(run.id, ("", 0))
        self.running.pop(run.id, None)
        self.epochs -= epochs
        if status:
            self.counts[status] -= 1
        if run.stage == "superseded":
            return False
        trained = 0 if run.copy_of else len(run.history)
        self._seen[run.id] = (run.status, trained)
        self.epochs += trained
        self.counts[run.status] += 1
        if run.status == "running":
            self.running[run.id] = run
        validated = run.status == "done" and self.metric in run.history[-1]
        if validated and (self.best is None or self._merit(run) > self._merit(self.best)):
            self.best = run
        return run.status not in ("running", status)

    def _merit(self, run: RunRecord) -> float:
        direction = objective_direction(self.metric, own_directions(run.config.metric_entries()))
        return direction * run.history[-1][self.metric]

    @property
    def left(self) -> int:
        """Runs not yet started; fewer may be needed. A searcher's count as whole runs."""
        return max(sum(self._remaining.values()) - len(self.running), 0)

    def epochs_left(self) -> float:
        """Takes the runs to come to be as long as those that have ended, pruned ones included.

        Under `curves` the budget tells instead.
        """
        running = [run for run in self.running.values() if not run.copy_of]
        under_way = sum(len(run.history) for run in running)
        planned = sum(run.config.train.epochs for run in running)
        typical = (self.epochs - under_way + planned) / max(len(self._seen), 1)
        epochs = sum(self._epochs_left.values())
        left = sum(runs for name, runs in self._remaining.items() if name not in self._epochs_left)
        for run in self.running.values():
            if run.variant not in self._epochs_left:
                left -= 1
                epochs += 0 if run.copy_of else run.config.train.epochs - len(run.history)
        return epochs + max(left, 0) * typical

    def summary(self, unfinished: str = "running") -> str:
        parts = [f"{self.counts['done']} done"]
        for kind in ("pruned", "failed"):
            if self.counts[kind]:
                parts.append(f"{self.counts[kind]} {kind}")
        line = ", ".join([*parts, f"{len(self.running)} {unfinished}", f"{self.left} left"])
        if self.budget:
            line += f"; {sum(self._spent.values()):.1f} of a budget of {self.budget:g} runs spent"
        if self.best:
            line += f"; best run so far {_value(self.best, self.metric)} {self.metric}"
            line += f" ({self.best.label})"
        return line


def _shown_metric(manifest: Manifest) -> str:
    """What the searches optimise on validation, if they agree; otherwise the error."""
    objectives = {row.search.objective[0] for row in manifest.variants.values() if row.search}
    if len(objectives) != 1:
        return MAIN
    objective = objectives.pop()
    return objective if objective.startswith("val_") else MAIN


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
    if run.copy_of:
        line += ", reused"
    return f"{line} ({run.cause})" if run.cause else line


_MOST_RUNS_SHOWN = 8
_LONGEST_SILENCE_SECONDS = 30


class ProgressView:
    """Holds on to the real stderr, so it keeps working while libraries' output is redirected."""

    def __init__(self, name: str, run_counts: RunCounts, plain: bool) -> None:
        """A `plain` view prints lines even on a terminal."""
        self.run_counts = run_counts
        self._name = name
        self._plain = plain
        self._stream = sys.stderr
        self._lock = threading.Lock()  # the live view draws from its own thread
        self._first_epoch: tuple[float, int] | None = None
        self._earlier_epochs = self.run_counts.epochs
        self._last_said = time.monotonic()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        earlier = self.run_counts.counts.total()
        if earlier:
            self.say(f"Resuming {self._name}, which has {count(earlier, 'run')}")
        elif self.run_counts.budget:
            self.say(
                f"Starting {self._name}: up to {self.run_counts.left} runs' worth of training, "
                f"with a search budget of {self.run_counts.budget:g}"
            )
        else:
            self.say(f"Starting {self._name}: up to {count(self.run_counts.left, 'run')}")
        console = Console(file=self._stream)
        if self._stream.isatty() and not console.is_dumb_terminal and not self._plain:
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

    def update(self, name: str, plan: Plan, changed: list[RunRecord]) -> None:
        with self._lock:
            self.run_counts.expect(name, plan)
        for run in changed:
            self._show(run)

    def _show(self, run: RunRecord) -> None:
        with self._lock:
            ended = self.run_counts.update(run)
        if self._first_epoch is None and self.run_counts.epochs > self._earlier_epochs:
            self._first_epoch = (time.monotonic(), self.run_counts.epochs)
        if self._live:
            if ended:
                self.say(describe(run, self.run_counts.metric))
        elif ended or time.monotonic() - self._last_said > _LONGEST_SILENCE_SECONDS:
            self.say(f"{describe(run, self.run_counts.metric)} [{self._summary()}]")

    def seconds_left(self) -> float | None:
        """The pace is taken from the first epoch's end, which leaves start-up out of it."""
        started, epochs = self._first_epoch or (0, self.run_counts.epochs)
        left = self.run_counts.epochs_left()
        if self.run_counts.epochs < epochs + 3 or not left:
            return None
        return left * (time.monotonic() - started) / (self.run_counts.epochs - epochs)

    def _summary(self) -> str:
        seconds = self.seconds_left()
        if seconds is None:
            return self.run_counts.summary()
        return f"{self.run_counts.summary()}; about {duration(seconds)} to go"

    def _draw(self) -> Group:
        with self._lock:
            run_counts = self.run_counts
            running = list(run_counts.running.values())
            lines = [f"  {describe(run, run_counts.metric)}" for run in running[:_MOST_RUNS_SHOWN]]
            if len(running) > _MOST_RUNS_SHOWN:
                lines.append(f"  and {len(running) - _MOST_RUNS_SHOWN} more")
            bar = ProgressBar(
                max(run_counts.epochs + run_counts.epochs_left(), 1), run_counts.epochs
            )
            line = Padding(bar, 0)  # a bar alone does not end its line
            return Group(line, Text(self._summary(), style="bold"), *map(Text, lines))
