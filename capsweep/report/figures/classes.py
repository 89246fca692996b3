"""ROC, precision-recall and calibration curves, from each class's saved probabilities."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from capsweep.records.predictions import PROBABILITY, ClassResults, read_predictions
from capsweep.report.figures import rates, style
from capsweep.report.figures.colours import GREY
from capsweep.report.figures.inputs import ReportInputs, ReportRow, batches
from capsweep.report.figures.rates import Flags, Floats, Ints
from capsweep.report.figures.style import Plot
from capsweep.report.wording import joined
from capsweep.tables.frames import unique

_GRID = np.linspace(0, 1, 501)
_IMAGES_A_BIN = 25
_FEWEST_BINS, _MOST_BINS = 3, 10


class Tested(NamedTuple):
    """One model's predictions on its test images."""

    frame: pd.DataFrame
    results: ClassResults

    @property
    def classes(self) -> list[str]:
        """The positive class, or else all; without any that has none of the images, or all."""
        names = self.results.classes if self.results.positive is None else [self.results.positive]
        return [name for name in names if "auc" in self.results.by_class[name]]

    def against_the_rest(self, name: str) -> tuple[Flags, Floats]:
        return (self.frame.label == name).to_numpy(), self.frame[PROBABILITY + name].to_numpy()


Seeds = list[list[Tested]]  # each with its test folds


def roc(positives: tuple[Ints, Ints]) -> Floats:
    """The sensitivity at each of the grid's false positive rates."""
    true, false = positives
    return np.interp(_GRID, np.append(0, false / false[-1]), np.append(0, true / true[-1]))


def precision_recall(positives: tuple[Ints, Ints]) -> Floats:
    """The precision where each of the grid's recalls is first reached.

    It is not interpolated, so its area is the average precision.
    """
    true, false = positives
    return (true / (true + false))[np.searchsorted(true / true[-1], _GRID)]


def seed_curves(seeds: Seeds) -> Floats:
    """[ROC or precision-recall, seed, grid], in percent: a mean over classes, then over folds."""
    curves = []
    for folds in seeds:
        by_fold = []
        for tested in folds:
            by_class = []
            for name in tested.classes:
                positives = rates.positives(*tested.against_the_rest(name))
                by_class.append([roc(positives), precision_recall(positives)])
            by_fold.append(np.mean(by_class, axis=0))
        curves.append(np.mean(by_fold, axis=0))
    return 100 * np.stack(curves, 1)


def class_curves(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, variants in batches(inputs.variants):
        shown = []
        for variant in variants:
            seeds = _read(inputs, variant)
            if seeds:
                shown.append((variant, seeds))
        if not shown:
            continue
        positives = unique(seeds[0][0].results.positive for _, seeds in shown)
        has_positive = None not in positives
        figure, every = style.panels(3 if has_positive else 2, height=2.4 if has_positive else 3)
        every[0].plot([0, 100], [0, 100], color=GREY, linewidth=0.8)
        if has_positive:
            every[2].plot([0, 100], [0, 100], color=GREY, linewidth=0.8)
        for variant, seeds in shown:
            _draw_row(every, variant, seeds)
        every[0].set(title="ROC", xlabel="100 − specificity (%)", ylabel="Sensitivity (%)")
        every[1].set(title="Precision-recall", xlabel="Recall (%)", ylabel="Precision (%)")
        if has_positive:
            every[2].set(
                title="Calibration", xlabel="Predicted probability (%)", ylabel="Observed share (%)"
            )
        for axes in every:
            axes.set(xlim=(-3, 103), ylim=(-3, 103))
        style.legend(figure)
        title = "ROC and precision-recall curves"
        if has_positive:
            title = "ROC, precision-recall and calibration curves"
        yield Plot(
            f"roc{ending}", title, _caption([seeds for _, seeds in shown], positives), figure
        )


def _read(inputs: ReportInputs, variant: ReportRow) -> Seeds:
    """The seeds that have the probabilities of all their folds."""
    seeds = []
    for runs in variant.seeds:
        files = [inputs.folder.predictions(run).get("test") for run in runs]
        found = [read_predictions(file) for file in files if file]
        folds = [Tested(*one) for one in found if one]
        drawable = [tested for tested in folds if tested.classes]
        if drawable and len(folds) == len(runs):
            seeds.append(drawable)
    return seeds


def _draw_row(every: Sequence[Axes], variant: ReportRow, seeds: Seeds) -> None:
    look = style.line_style(variant.index)
    areas = f"AUC {_area(seeds, 'auc'):.1f}, AP {_area(seeds, 'average_precision'):.1f}"
    label = f"{style.short(variant.label, 28, 1)}\n{areas}"
    for axes, curves in zip(every, seed_curves(seeds), strict=False):
        xs, means = 100 * _GRID, curves.mean(0)
        axes.fill_between(xs, curves.min(0), curves.max(0), color=look["color"], alpha=0.15, lw=0)
        if axes is every[0]:  # the ROC curve starts at the origin
            xs, means = np.append(0, xs), np.append(0, means)
        axes.plot(xs, means, label=label, markevery=0.25, markersize=3, **look)
    if len(every) < 3:
        return
    sensitivities = variant.scores("test_sensitivity")
    specificities = variant.scores("test_specificity")
    if sensitivities and specificities:
        point = (100 - fmean(specificities), fmean(sensitivities))
        every[0].scatter(
            *point, 50, look["color"], marker=look["marker"], edgecolors="black", zorder=3
        )
    every[2].plot(*calibration(seeds), **look)


def _area(seeds: Seeds, kind: str) -> float:
    """As scikit-learn measured it when the models were scored."""
    means = []
    for folds in seeds:
        by_fold = []
        for tested in folds:
            by_fold.append(fmean(tested.results.by_class[name][kind] for name in tested.classes))
        means.append(fmean(by_fold))
    return fmean(means)


def calibration(seeds: Seeds) -> tuple[Floats, Floats]:
    """In bins of equal size: the positive class's mean probability, and its share, in percent."""
    pairs = []
    for folds in seeds:
        pairs += [tested.against_the_rest(tested.classes[0]) for tested in folds]
    is_member, scores = map(np.concatenate, zip(*pairs, strict=True))
    images = len(scores) // len(seeds)
    bins = int(np.clip(images // _IMAGES_A_BIN, _FEWEST_BINS, _MOST_BINS))
    scores = scores.clip(0, 1)
    edges = np.percentile(scores, 100 * np.linspace(0, 1, bins + 1))
    means, shares, _ = rates.binned(is_member, scores, edges)
    return 100 * means, 100 * shares


def _caption(rows: Sequence[Seeds], positives: Sequence[str | None]) -> str:
    names = [f"“{name}”" for name in positives if name is not None]
    if not names:
        text = "Test images, for each class against the rest, averaged over the classes."
    else:
        text = f"Test images, for the positive class {joined(names)} against the rest."
        if None in positives:
            text += " Where there is no positive class, all classes are averaged."
    if any(len(seeds) > 1 for seeds in rows):
        text += " A line is the mean over seeds, and its band is their range."
    if any(len(seeds[0]) > 1 for seeds in rows):
        text += " Each seed's curve is the mean of its folds' curves."
    text += " AUC is the area under the ROC curve, and AP the average precision, in percent."
    if None not in positives:
        text += (
            " A large mark in the ROC panel is the reported sensitivity and specificity. "
            "Calibration pools the seeds, in bins of equal size; a well-calibrated model follows "
            "the diagonal."
        )
    return text
