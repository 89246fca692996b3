"""`classes.csv`: each class's metrics against the rest, on every test set, over a row's seeds."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from capsweep.metrics import CLASS_KINDS, IMAGES
from capsweep.records.folder import StudyFolder
from capsweep.records.predictions import ClassResults, read_class_results
from capsweep.records.record import RunRecord
from capsweep.records.seeds import finished_seeds
from capsweep.sample import Sample
from capsweep.tables.frames import Frame, Row, typed

_COLUMNS = ["config", "set", "class", "positive", IMAGES, "n"]


def class_table(folder: StudyFolder, records: Sequence[RunRecord]) -> Frame:
    """A line for each row, test set and class. `images` adds up a seed's test folds."""
    lines = []
    for name, seeds in finished_seeds(records).items():
        for test_set, results in _by_set(folder, seeds).items():
            for label in results[0][0].classes:
                lines.append({"config": name, "set": test_set} | _line(label, results))
    floats = []
    for kind in CLASS_KINDS:
        floats += [f"{kind}_mean", f"{kind}_std"]
    return typed(lines, _COLUMNS + floats, floats)


def _by_set(
    folder: StudyFolder, seeds: list[list[RunRecord]]
) -> dict[str, list[list[ClassResults]]]:
    """For each set, seed and fold. A seed that lacks a fold is left out."""
    found = defaultdict(list)
    for runs in seeds:
        of_the_seed = defaultdict(list)
        for run in runs:
            for name, file in folder.predictions(run).items():
                results = read_class_results(file) if f"{name}_error" in run.scores else None
                if results is not None:
                    of_the_seed[name].append(results)
        for name, folds in of_the_seed.items():
            if len(folds) == len(runs):
                found[name].append(folds)
    return found


def _line(label: str, seeds: list[list[ClassResults]]) -> Row:
    line: Row = {"class": label, "positive": seeds[0][0].positive == label, "n": len(seeds)}
    line[IMAGES] = sum(int(fold.by_class[label][IMAGES]) for fold in seeds[0])
    for kind in CLASS_KINDS:
        values = [_over_the_folds(label, kind, folds) for folds in seeds]
        sample = Sample.of([value for value in values if value is not None])
        line |= {f"{kind}_mean": sample.mean, f"{kind}_std": sample.std}
    return line


def _over_the_folds(label: str, kind: str, folds: list[ClassResults]) -> float | None:
    """Sensitivity and specificity are counted over all folds, and the others are means."""
    values = []
    weights = []
    for fold in folds:
        metrics = fold.by_class[label]
        if kind in metrics:
            others = sum(one[IMAGES] for one in fold.by_class.values()) - metrics[IMAGES]
            values.append(metrics[kind])
            weights.append({"sensitivity": metrics[IMAGES], "specificity": others}.get(kind, 1))
    return fmean(values, weights) if values else None
