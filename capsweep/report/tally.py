"""Counting a study's runs as they change."""

from collections import Counter
from collections.abc import Iterable

from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord


class Tally:
    """Each update costs the same, however many runs there are."""

    def __init__(self, manifest: Manifest, records: Iterable[RunRecord]) -> None:
        self.expected = {name: entry.most_runs for name, entry in manifest.variants.items()}
        self.counts: Counter[str] = Counter()
        self.running: dict[str, RunRecord] = {}
        self.best: RunRecord | None = None
        self.epochs = 0
        self._seen: dict[str, tuple[str, int]] = {}
        self._started: Counter[str] = Counter()
        for record in records:
            self.update(record)

    def update(self, run: RunRecord) -> bool:
        """Returns whether the run has just ended."""
        status, epochs = self._seen.get(run.id, ("", 0))
        self._seen[run.id] = (run.status, len(run.history))
        if status:
            self.counts[status] -= 1
        elif run.stage != "superseded":
            self._started[run.variant] += 1
        self.counts[run.status] += 1
        self.epochs += len(run.history) - epochs
        if run.status == "running":
            self.running[run.id] = run
        else:
            self.running.pop(run.id, None)
        validated = run.status == "done" and "val_error" in run.history[-1]
        if validated and (self.best is None or _error(run) < _error(self.best)):
            self.best = run.model_copy()
        return run.status not in ("running", status)

    @property
    def left(self) -> int:
        """Runs not yet started; fewer may be needed."""
        return sum(max(0, most - self._started[name]) for name, most in self.expected.items())

    def epochs_left(self) -> float:
        """Takes the runs to come to be as long as those that have ended, pruned ones included."""
        running = list(self.running.values())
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
            line += f"; best run so far {_error(self.best):.2f}% val_error ({self.best.label})"
        return line


def _error(run: RunRecord) -> float:
    return run.history[-1]["val_error"]


def describe(run: RunRecord) -> str:
    """One line on a run as it stands."""
    line = f"{run.label} seed {run.seed}: "
    if run.status == "running":
        line += f"epoch {len(run.history)} of {run.config.train.epochs}"
    else:
        line += run.status
    if "val_error" in run.metrics() and run.status != "failed":
        line += f", val_error {_error(run):.2f}%"
    if "test_error" in run.scores:
        line += f", test_error {run.scores['test_error']:.2f}%"
    return f"{line} ({run.cause})" if run.cause else line
