"""Confusion matrices, error against the strength of a change, and the routing diagnostics."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from capsweep.records.predictions import THRESHOLDED
from capsweep.report.figures import style
from capsweep.report.figures.colours import GREY
from capsweep.report.figures.inputs import ReportInputs, ReportRow, as_accuracies, batches, pages
from capsweep.report.figures.style import Plot
from capsweep.sample import Sample
from capsweep.tables.frames import keys_of
from capsweep.tables.selection import natural

_BAND = "A line is the mean over seeds, and its band is their range."
_MOST_NAMED = 30  # classes whose names fit along a matrix
_MOST_NUMBERED = 12  # classes whose counts fit in its cells
_MATRIX_POINTS = 250  # the font size at which one digit would span a matrix
# An axis's label, and the strength that leaves an image as it is.
_STRENGTHS = {
    "noise": ("Deviation of the noise", 0),
    "scale": ("Scale factor", 1),
    "shear": ("Shear", 0),
    "occlusion": ("Share of the image covered", 0),
    "fgsm": ("ε of FGSM", 0),
    "pgd": ("ε of PGD", 0),
}
_Seeds = dict[float, list[float]]


def confusion(inputs: ReportInputs) -> Iterator[Plot]:
    matrices = []
    for variant in inputs.variants:
        seeds = _test_predictions(inputs, variant)
        if seeds:
            matrices.append((variant, confusion_matrix(pd.concat(seeds))))
    for ending, some in pages(matrices, 4):
        figure, every = style.panels(len(some), most=2, height=3.4)
        for axes, (variant, counts) in zip(every, some, strict=True):
            shade = _draw_matrix(axes, counts)
            axes.set(xlabel="Predicted", ylabel="True", title=style.short(variant.label))
        figure.colorbar(shade, ax=every, label="Share of the true class (%)", aspect=30)
        caption = (
            "Test images, counted over all the seeds. The prediction is the one that sensitivity "
            "counts: a positive class from its threshold up, and else the most probable class."
        )
        yield Plot(f"confusion{ending}", "Confusion matrix", caption, figure)


def _test_predictions(inputs: ReportInputs, variant: ReportRow) -> list[pd.DataFrame]:
    """Each seed's predictions on the test set, unless its images have two labels."""
    frames = (inputs.predictions(run).get("test") for run in variant.runs)
    return [frame for frame in frames if frame is not None and "label_2" not in frame]


def confusion_matrix(predictions: pd.DataFrame) -> pd.DataFrame:
    """Counts, with a row for each true class and a column for each predicted one."""
    true = predictions.label.to_numpy()
    predicted = predictions.get(THRESHOLDED, predictions.predicted).to_numpy()
    classes = sorted({*true, *predicted}, key=natural)
    return pd.crosstab(true, predicted).reindex(index=classes, columns=classes, fill_value=0)


def _draw_matrix(axes: Axes, matrix: pd.DataFrame) -> Any:
    counts = matrix.to_numpy()
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    axes.grid(False)
    if len(counts) <= _MOST_NAMED:
        names = [style.short(name, 14, 1) for name in matrix.index]
        rotation = 90 if max(map(len, names)) > 2 else 0
        axes.set_xticks(range(len(names)), names, rotation=rotation)
        axes.set_yticks(range(len(names)), names)
    if len(counts) <= _MOST_NUMBERED:
        size = min(8.5, _MATRIX_POINTS / len(counts) / len(str(counts.max())))
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 55 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, color=colour, size=size, ha="center", va="center")
    return axes.imshow(shares, "viridis_r", vmin=0, vmax=100)


def robustness(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, variants in batches(inputs.variants):
        panels = defaultdict(list)
        for variant in variants:
            for panel, seeds in strength_curves(variant).items():
                panels[panel].append((variant, seeds))
        if not panels:
            continue
        figure, every = style.panels(len(panels), sharey=True)
        for axes, ((kind, others), lines) in zip(every, panels.items(), strict=True):
            for variant, seeds in lines:
                if inputs.accuracy:
                    seeds = as_accuracies(seeds)
                style.band(axes, seeds, variant.index, variant.label)
            axes.set(xlabel=_STRENGTHS[kind][0], title=style.short(others))
        figure.supylabel(f"Test {'accuracy' if inputs.accuracy else 'error'} (%)")
        style.legend(figure)
        caption = (
            "Each point is the test set, changed by that amount. Noise and ε are on a scale where "
            f"white is 1, and each model is attacked with its own gradient. {_BAND}"
        )
        yield Plot(f"robustness{ending}", "Corruptions and attacks", caption, figure)


def strength_curves(variant: ReportRow) -> dict[tuple[str, str], _Seeds]:
    """Error against strength, by the kind of change and by the sets' other settings."""
    curves: dict[tuple[str, str], _Seeds] = defaultdict(dict)
    for name, test in variant.runs[0].config.data.tests.items():
        errors = variant.scores(f"{name}_error")
        if len(test.strengths) != 1 or not errors:
            continue
        ((kind, strength),) = test.strengths.items()
        others = test.model_dump(exclude={kind, "attack", "epsilon"}, exclude_defaults=True)
        curve = curves[kind, ", ".join(f"{key} {value}" for key, value in others.items())]
        curve[strength] = errors
        if others.keys() <= {"steps", "test_size"}:  # so the plain test set is a point of it
            _, unchanged = _STRENGTHS[kind]
            curve.setdefault(unchanged, variant.scores("test_error"))
    return curves


def diagnostics_by_layer(inputs: ReportInputs) -> Iterator[Plot]:
    uniform = "test_uniform_routing_error"
    diagnosed = [variant for variant in inputs.variants if variant.scores(uniform)]
    for ending, variants in batches(diagnosed):
        layers = {variant.name: _by_layer(variant) for variant in variants}
        kinds = keys_of(layers.values())
        figure, (first, *others) = style.panels(1 + len(kinds))
        for variant in variants:
            errors = {0.0: variant.scores("test_error"), 1.0: variant.scores(uniform)}
            style.band(first, errors, variant.index, variant.label)
            for axes, kind in zip(others, kinds, strict=True):
                seeds = layers[variant.name].get(kind)
                if seeds:
                    style.band(axes, seeds, variant.index, variant.label)
                pixels = variant.scores(f"pixels_{kind}")
                if pixels:
                    mean = Sample.of(pixels).mean
                    axes.axhline(mean, color=GREY, linewidth=0.8, label="pixels")
        first.set_xticks([0, 1], ["as trained", "uniform"])
        first.set(xlabel="Routing", ylabel="Test error (%)", xlim=(-0.3, 1.3))
        for axes, kind in zip(others, kinds, strict=True):
            unit = "R²" if kind.endswith("linearity") else "%"
            axes.set(xlabel="Layer", ylabel=f"{kind.replace('_', ' ').capitalize()} ({unit})")
            style.whole_numbers(axes)
        style.legend(figure)
        caption = (
            "On test images. Layer 0 is the primary capsules, and the last is the classes. A dead "
            "capsule has a mean activation below 0.01. Routing change is the share of routing "
            "weight that moves from one image to another. Linearity is how well a linear function "
            f"of a layer's poses gives the viewpoint; the grey line is that of the pixels. {_BAND}"
        )
        yield Plot(f"diagnostics{ending}", "Does routing do anything?", caption, figure)


def _by_layer(variant: ReportRow) -> dict[str, _Seeds]:
    """Each diagnostic's values, by layer."""
    found: dict[str, _Seeds] = defaultdict(dict)
    for key in keys_of(run.scores for run in variant.runs):
        match = re.fullmatch(r"layer(\d+)_(dead_capsules|routing_change|\w+_linearity)", key)
        if match:
            layer, kind = match.groups()
            found[kind][int(layer)] = variant.scores(key)
    return found
