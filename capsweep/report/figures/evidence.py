"""Confusion matrices, error against the strength of a change, and the routing diagnostics."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from capsweep.report.figures import style
from capsweep.report.figures.inputs import Material, Variant, batches, pages
from capsweep.report.figures.style import Plot
from capsweep.tables.selection import natural

_BAND = "A line is the mean of a row's final seeds, and its band is their range."
_MOST_NAMED, _MOST_NUMBERED = 30, 12  # classes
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


def confusion(material: Material) -> Iterator[Plot]:
    tests = [(variant, _test_predictions(material, variant)) for variant in material.variants]
    matrices = [(variant, confusion_matrix(pd.concat(seeds))) for variant, seeds in tests if seeds]
    for ending, some in pages(matrices, 4):
        figure, every = style.panels(len(some), most=2, height=3.4)
        for axes, (variant, counts) in zip(every, some, strict=True):
            shade = _draw_matrix(axes, counts)
            axes.set(xlabel="Predicted", ylabel="True", title=style.short(variant.label))
        figure.colorbar(shade, ax=every, label="Share of the true class (%)", aspect=30)
        caption = "Test images, with the seeds pooled. Numbers count images over all the seeds."
        yield Plot(f"confusion{ending}", "Confusion matrix", caption, figure)


def _test_predictions(material: Material, variant: Variant) -> list[pd.DataFrame]:
    frames = (material.predictions(run).get("test") for run in variant.runs)
    return [frame for frame in frames if frame is not None and "label_2" not in frame]


def confusion_matrix(predictions: pd.DataFrame) -> pd.DataFrame:
    """Counts, with a row for each true class and a column for each predicted one."""
    true, said = predictions.label.to_numpy(), predictions.predicted.to_numpy()
    classes = sorted({*true, *said}, key=natural)
    return pd.crosstab(true, said).reindex(index=classes, columns=classes, fill_value=0)


def _draw_matrix(axes: Axes, matrix: pd.DataFrame) -> Any:
    counts = matrix.to_numpy()
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    axes.grid(False)
    if len(counts) <= _MOST_NAMED:
        names = [style.short(name, 14, 1) for name in matrix.index]
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(counts) if len(counts) <= _MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 55 else "black"
        text = str(counts[row, column])
        axes.text(column, row, text, color=colour, size=6, ha="center", va="center")
    return axes.imshow(shares, "viridis_r", vmin=0, vmax=100)


def robustness(material: Material) -> Iterator[Plot]:
    for ending, variants in batches(material.variants):
        panels = defaultdict(list)
        for variant in variants:
            for panel, seeds in strength_curves(variant).items():
                panels[panel].append((variant, seeds))
        if not panels:
            continue
        figure, every = style.panels(len(panels), sharey=True)
        for axes, ((kind, others), lines) in zip(every, panels.items(), strict=True):
            for variant, seeds in lines:
                if material.accuracy:
                    seeds = {x: [100 - error for error in errors] for x, errors in seeds.items()}
                style.band(axes, seeds, variant.index, variant.label)
            axes.set(xlabel=_STRENGTHS[kind][0], title=style.short(others))
        figure.supylabel(f"Test {'accuracy' if material.accuracy else 'error'} (%)")
        style.legend(figure)
        caption = (
            "Each point is a set of data.tests, or the test set as it is. Noise and ε are in "
            f"pixels of 0 to 1, and each model is attacked with its own gradient. {_BAND}"
        )
        yield Plot(f"robustness{ending}", "Corruptions and attacks", caption, figure)


def strength_curves(variant: Variant) -> dict[tuple[str, str], _Seeds]:
    """By the kind of change, and by what else the sets of one curve have in common."""
    curves: dict[tuple[str, str], _Seeds] = defaultdict(dict)
    for name, test in variant.runs[0].config.data.tests.items():
        if len(test.strengths) != 1 or not (errors := _scores(variant, f"{name}_error")):
            continue
        ((kind, strength),) = test.strengths.items()
        others = test.model_dump(exclude={kind, "attack", "epsilon"}, exclude_defaults=True)
        curve = curves[kind, ", ".join(f"{key} {value}" for key, value in others.items())]
        curve[strength] = errors
        if others.keys() <= {"steps", "test_size"}:
            curve.setdefault(_STRENGTHS[kind][1], _scores(variant, "test_error"))
    return curves


def routing_diagnostics(material: Material) -> Iterator[Plot]:
    uniform = "test_uniform_routing_error"
    for ending, variants in batches([v for v in material.variants if _scores(v, uniform)]):
        layers = {variant.name: _by_layer(variant) for variant in variants}
        kinds = list(dict.fromkeys(kind for own in layers.values() for kind in own))
        figure, (first, *others) = style.panels(1 + len(kinds))
        for variant in variants:
            errors = {0.0: _scores(variant, "test_error"), 1.0: _scores(variant, uniform)}
            style.band(first, errors, variant.index, variant.label)
            for axes, kind in zip(others, kinds, strict=True):
                if seeds := layers[variant.name].get(kind):
                    style.band(axes, seeds, variant.index, variant.label)
                if pixels := _scores(variant, f"pixels_{kind}"):
                    axes.axhline(fmean(pixels), color=style.GREY, linewidth=0.8, label="pixels")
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


def _by_layer(variant: Variant) -> dict[str, _Seeds]:
    found: dict[str, _Seeds] = defaultdict(dict)
    for key in dict.fromkeys(key for run in variant.runs for key in run.scores):
        if match := re.fullmatch(r"layer(\d+)_(dead_capsules|routing_change|\w+_linearity)", key):
            found[match[2]][int(match[1])] = _scores(variant, key)
    return found


def _scores(variant: Variant, key: str) -> list[float]:
    return [run.scores[key] for run in variant.runs if key in run.scores]
