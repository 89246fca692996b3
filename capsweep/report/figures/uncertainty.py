"""Figures from each test image's prediction."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from capsweep.metrics import VIEWPOINTS
from capsweep.records.record import RunRecord
from capsweep.report.figures import rates, style
from capsweep.report.figures.colours import COLOURS, GREY
from capsweep.report.figures.inputs import ReportInputs, ReportRow, batches, most_seeds, pages
from capsweep.report.figures.style import Plot
from capsweep.tables.frames import keys_of
from capsweep.tables.selection import is_number, natural

_MOST_ANGLES = 72
_BINS = 10
_FEWEST_IN_A_BIN = 10
_ENTROPY = "Predictive entropy (nats)"


def viewpoints(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, variants in batches(inputs.variants):
        panels = defaultdict(list)
        for variant in variants:
            for panel, seeds in _by_viewpoint(inputs, variant).items():
                panels[panel].append((variant, seeds))
        if not panels:
            continue
        figure, every = style.panels(len(panels), most=2, sharey=True)
        has_marks = False
        for axes, ((name, angle), lines) in zip(every, panels.items(), strict=True):
            for variant, seeds in lines:
                style.band(axes, seeds, variant.index, variant.label)
            trained = _trained_angles([variant for variant, _ in lines], angle)
            if trained:
                _mark_trained(axes, trained)
                has_marks = True
            axes.set(xlabel=angle.capitalize(), title=style.short(name))
        figure.supylabel(f"Mean {_ENTROPY.lower()}")
        style.legend(figure)
        caption = (
            "How unsure each model is: the mean over the test images at each viewpoint. "
            + style.band_caption(figure, most_seeds(variants))
        )
        if has_marks:
            caption += " Grey bars mark the viewpoints of training."
        caption += _draws(variants) + style.modelled_on(2)
        yield Plot(f"viewpoints{ending}", "Entropy against viewpoint", caption, figure)


def _trained_angles(variants: list[ReportRow], angle: str) -> list[float]:
    """The values of this angle that training was limited to, if all the rows agree on them."""
    first, *others = [one.runs[0].config.data.train_where.get(angle, []) for one in variants]
    if any(other != first for other in others):
        return []
    return list(filter(is_number, first))


def _mark_trained(axes: Axes, angles: list[float]) -> None:
    whole_height = axes.get_xaxis_transform()
    axes.vlines(
        angles, 0, 1, GREY, linewidth=4, alpha=0.25, label="trained on", transform=whole_height
    )


def _by_viewpoint(
    inputs: ReportInputs, variant: ReportRow
) -> dict[tuple[str, str], dict[float, list[float]]]:
    """Each seed's mean entropy at each angle, by the names of the set and of the angle."""
    found: dict[tuple[str, str], dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in variant.runs:
        for name, frame in _sets_of_views(inputs, run).items():
            for column in frame:
                if column.lower() in VIEWPOINTS:
                    for angle, mean in _mean_entropies(frame, column).items():
                        found[name, column][angle].append(mean)
    return found


def _sets_of_views(inputs: ReportInputs, run: RunRecord) -> dict[str, pd.DataFrame]:
    """The predictions on the familiar and novel images together, and on each filtered test set."""
    frames = inputs.predictions(run)
    sets = {}
    own = [frames[name] for name in ("test", "novel") if name in frames]
    if own:
        sets[""] = pd.concat(own)
    for name, test in run.config.data.tests.items():
        if name in frames and test.where:
            sets[name] = frames[name]
    return sets


def _mean_entropies(frame: pd.DataFrame, column: str) -> dict[float, float]:
    """By angle, in bins if there are many. A single angle makes no curve, and gives nothing."""
    angles = pd.to_numeric(frame[column], errors="coerce")
    if angles.nunique() > _MOST_ANGLES:
        width = (angles.max() - angles.min()) / (_MOST_ANGLES // 2)
        angles = (angles / width).round() * width
    means = frame.entropy.groupby(angles.to_numpy()).mean()
    return means.to_dict() if len(means) > 1 else {}


def entropies(inputs: ReportInputs) -> Iterator[Plot]:
    pooled = []
    for variant in inputs.variants:
        sets = _pooled(inputs, variant.runs)
        if len(sets) > 1:
            pooled.append((variant, sets))
    every_set = keys_of(sets for _, sets in pooled)
    every_set.sort(key=lambda name: (name != "test", name != "ood", natural(name)))
    names = every_set[: len(COLOURS)]
    for ending, some in pages(pooled, 6):
        figure, every = style.panels(len(some), most=2 if len(some) == 4 else 3, sharey=True)
        for axes, (variant, sets) in zip(every, some, strict=True):
            highest = max(frame.entropy.max() for frame in sets.values())
            edges = np.linspace(0, max(1e-3, highest), 31)
            for index, name in enumerate(names):
                if name not in sets:
                    continue
                shares = np.histogram(sets[name].entropy, edges)[0] * 100 / len(sets[name])
                line = style.line_style(index)
                del line["marker"]
                axes.stairs(shares, edges, label=_set_name(variant, name), linewidth=1.3, **line)
            axes.set(xlabel=_ENTROPY, title=style.short(variant.label, 30))
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            axes.set_yticks([0, 1, 10, 100], ["0", "1", "10", "100"])
            axes.set_ylim(0, 100)
        figure.supylabel("Share of the set's images (%)")
        style.legend(figure)
        caption = (
            "How unsure each model is, as a histogram for each test set over all seeds; the "
            "scale is logarithmic above 1%. A model that knows its limits puts unfamiliar images "
            f"to the right.{_draws([variant for variant, _ in some])}"
        )
        if len(names) < len(every_set):
            caption += f" It shows {len(names)} of the {len(every_set)} sets."
        caption += style.modelled_on(3)
        yield Plot(f"entropy{ending}", "Entropy in and out of distribution", caption, figure)


def reliability(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, variants in batches(inputs.variants):
        shown = []
        for variant in variants:
            frame = _pooled(inputs, variant.runs).get("test")
            if frame is not None and "label_2" not in frame:
                shown.append((variant, frame))
        if not shown:
            continue
        figure, (diagram, counts) = style.panels(2, height=3)
        diagram.plot([0, 100], [0, 100], color=GREY, linewidth=0.8)
        for variant, frame in shown:
            bins = calibration(frame)
            full = bins[bins.images >= _FEWEST_IN_A_BIN]
            line = style.line_style(variant.index)
            diagram.plot(full.confidence, full.accuracy, label=style.short(variant.label), **line)
            counts.plot(bins.confidence, 100 * bins.images / len(frame), **line)
        diagram.set(xlabel="Confidence (%)", ylabel="Test accuracy (%)")
        counts.set(
            xlabel="Confidence (%)", ylabel="Share of the images (%)", xlim=diagram.get_xlim()
        )
        style.logarithmic(counts, "y")
        style.legend(figure)
        caption = (
            f"Test images in {_BINS} bins of confidence, from all seeds. First, the accuracy in "
            f"each bin of {_FEWEST_IN_A_BIN} images or more; below the diagonal, a model is too "
            "sure. Second, each bin's share of the images."
        )
        yield Plot(f"reliability{ending}", "Calibration of the predicted class", caption, figure)


def calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    """For each bin that has images: their number, mean confidence and accuracy, in percent."""
    is_right = (predictions.label == predictions.predicted).to_numpy()
    confidence = predictions.confidence.to_numpy().clip(0, 1)
    means, accuracies, sizes = rates.binned(is_right, confidence, np.linspace(0, 1, _BINS + 1))
    columns = {"confidence": 100 * means, "accuracy": 100 * accuracies, "images": sizes}
    return pd.DataFrame(columns)


def _pooled(inputs: ReportInputs, runs: list[RunRecord]) -> dict[str, pd.DataFrame]:
    """All the seeds' predictions together, by test set."""
    sets = defaultdict(list)
    for run in runs:
        for name, frame in inputs.predictions(run).items():
            sets[name].append(frame)
    return {name: pd.concat(frames, ignore_index=True) for name, frames in sets.items()}


def _set_name(variant: ReportRow, name: str) -> str:
    ood = variant.runs[0].config.data.ood
    return f"{ood.name or 'other images'} (out of distribution)" if name == "ood" and ood else name


def _draws(variants: list[ReportRow]) -> str:
    """The caption's sentence on how the rows with a posterior predict, if there are any."""
    kinds = set()
    for variant in variants:
        run = variant.runs[0]
        if run.history[-1].get("kl"):
            kinds.add("draws from" if run.config.train.eval_samples else "the mean of")
    if not kinds:
        return ""
    return f" A Bayesian model predicts with {' or '.join(sorted(kinds))} its posterior."
