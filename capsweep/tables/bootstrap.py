"""`table.spread: bootstrap`: from a study's saved predictions to the draws of each row."""

from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

from capsweep.metrics import as_error
from capsweep.planning.facts import Facts
from capsweep.planning.scores import fitting_scores
from capsweep.records.fact_files import checksum
from capsweep.records.folder import StudyFolder
from capsweep.records.predictions import OBJECT, PROBABILITY, THRESHOLDED, read_predictions
from capsweep.records.record import RunRecord
from capsweep.records.seeds import finished_seeds
from capsweep.records.view import all_records
from capsweep.tables.frames import Row
from capsweep.tables.intervals import interval
from capsweep.tables.resampling import KINDS, Draws, Tested, resample

BOOTSTRAP = "bootstrap"  # a choice of `spread`, and a table's column of each row's `Bootstrap`
_FEWEST_UNITS = 2


class Bootstrap:
    """Of one study. It reads and draws when it is asked for a metric, and only once."""

    def __init__(self, folder: StudyFolder | None, own: Container[str]) -> None:
        """A `runs.csv` or MLflow has no `folder`. `own` are the columns of a user's metrics."""
        self._folder = folder
        self._own = own
        self._draws: dict[tuple[str, str], Draws | None] = {}
        self._seeds: dict[str, list[list[RunRecord]]] = {}
        if folder is not None:
            self._manifest, stored = folder.read(curves=False)
            self._facts = Facts(stored)
            self._seeds = finished_seeds(all_records(self._manifest, self._facts))

    def draws(self, row: str, metric: str) -> Draws | None:
        """`None` unless it is a metric of test images, and every seed has its predictions."""
        if (row, metric) not in self._draws:
            self._draws[row, metric] = None if metric in self._own else self._drawn(row, metric)
        return self._draws[row, metric]

    def _drawn(self, row: str, metric: str) -> Draws | None:
        if metric != as_error(metric):
            of_the_error = self.draws(row, as_error(metric))
            return of_the_error.mirrored() if of_the_error else None
        scored = []
        for runs in self._seeds.get(row, []):
            if any(metric in run.scores for run in runs):
                scored.append(runs)
        if not scored:
            return None
        specs = [self._manifest.variants[run.variant] for run in scored[0]]
        for test_set in sorted(specs[0].tests, key=len, reverse=True):
            kind = metric.removeprefix(f"{test_set}_")
            if kind in KINDS:
                images = "".join(spec.tests.get(test_set, "") for spec in specs)
                return self._resampled(kind, test_set, scored, images)
        return None

    def _resampled(
        self, kind: str, test_set: str, scored: Sequence[Sequence[RunRecord]], images: str
    ) -> Draws | None:
        seeds = []
        for runs in scored:
            folds = [self._tested(run, test_set) for run in runs]
            if not all(folds):
                return None
            seeds.append([fold for fold in folds if fold])
        draws = resample(kind, seeds, images)
        return draws if draws.units >= _FEWEST_UNITS else None

    def _tested(self, run: RunRecord, test_set: str) -> Tested | None:
        """`None` if the file is lost, or is not that of a score which the row shows."""
        assert self._folder is not None
        file = self._folder.predictions(run).get(test_set)
        spec = self._manifest.variants[run.variant]
        scores = fitting_scores(self._facts.runs[run.run], spec, self._facts, test_set)
        expected = [score.predictions.get(test_set) for score in scores]
        if file is None or checksum(file.read_bytes()) not in expected:
            return None
        return _read(file)


def _read(file: Path) -> Tested | None:
    import pandas as pd

    saved = read_predictions(file)
    if saved is None:
        return None
    frame, results = saved
    classes = pd.Index(results.classes)
    return Tested(
        labels_N=classes.get_indexer(frame["label"]),
        predicted_N=classes.get_indexer(frame["predicted"]),
        decided_N=classes.get_indexer(frame.get(THRESHOLDED, frame["predicted"])),
        probabilities_NC=frame[[PROBABILITY + name for name in classes]].to_numpy(),
        units_N=frame[OBJECT].to_numpy() if OBJECT in frame else np.arange(len(frame)),
        positive=None if results.positive is None else results.classes.index(results.positive),
    )


def add_intervals(row: Row, metrics: Sequence[str], confidence: float) -> None:
    """Replace `<metric>_low` and `_high`, and add `_draws`, where the row has a `Bootstrap`."""
    if row.get(BOOTSTRAP) is None:
        return
    for metric in metrics:
        draws = row[BOOTSTRAP].draws(row["config"], metric)
        if draws is None or len(draws.observed_S) != row[f"{metric}_n"]:
            continue
        low, high = interval(row[f"{metric}_mean"], draws, confidence)
        row |= {f"{metric}_low": low, f"{metric}_high": high, f"{metric}_draws": draws}
