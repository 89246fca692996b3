"""Figures from each test image's prediction."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from capsweep.metrics import VIEWPOINTS
from capsweep.records.record import RunRecord
from capsweep.report.figures import style
from capsweep.report.figures.inputs import Material, Variant, batches, most_seeds, pages
from capsweep.report.figures.style import COLOURS, GREY, Plot
from capsweep.tables.selection import natural

_MOST_ANGLES = 72
_BINS, _FEWEST_IN_A_BIN = 10, 10
_ENTROPY = "Predictive entropy (nats)"


def viewpoints(material: Material) -> Iterator[Plot]:
    for ending, variants in batches(material.variants):
        seen = {v.name: [material.predictions(run) for run in v.runs] for v in variants}
        panels: dict[tuple[str, str], list[tuple[Variant, dict[float, list[float]]]]] = {}
        for variant in variants:
            for panel, seeds in _by_viewpoint(variant, seen[variant.name]).items():
                panels.setdefault(panel, []).append((variant, seeds))
        if not panels:
            continue
        figure, every = style.panels(len(panels), most=2, sharey=True)
        for axes, ((name, angle), lines) in zip(every, panels.items(), strict=True):
            for variant, seeds in lines:
                style.band(axes, seeds, variant.index, variant.label)
            known = [v.runs[0].config.data.train_where.get(angle, []) for v, _ in lines]
            trained = [value for value in known[0] if type(value) in (int, float)]
            if trained and all(one == known[0] for one in known):
                axes.vlines(
                    trained,
                    0,
                    1,
                    GREY,
                    linewidth=4,
                    alpha=0.25,
                    label="trained on",
                    transform=axes.get_xaxis_transform(),
                )
            axes.set(xlabel=angle.capitalize(), title=style.short(name))
        figure.supylabel(f"Mean {_ENTROPY.lower()}")
        style.legend(figure)
        caption = (
            "After the paper's Figure 2. The mean over the test images at each viewpoint. "
            + style.band_caption(figure, most_seeds(variants))
        )
        if any(one.get_label() == "trained on" for axes in every for one in axes.collections):
            caption += " Grey bars mark the viewpoints of training."
        caption += _draws(variants)
        yield Plot(f"viewpoints{ending}", "Entropy against viewpoint", caption, figure)


def _by_viewpoint(
    variant: Variant, seeds: list[dict[str, pd.DataFrame]]
) -> dict[tuple[str, str], dict[float, list[float]]]:
    """By set and by angle's name. The familiar and the novel images make one set."""
    found: dict[tuple[str, str], dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for frames in seeds:
        own = [frames[name] for name in ("test", "novel") if name in frames]
        sets = {"": pd.concat(own)} if own else {}
        tests = variant.runs[0].config.data.tests
        sets |= {name: frames[name] for name in tests if name in frames and tests[name].where}
        for name, frame in sets.items():
            for angle in (column for column in frame if column.lower() in VIEWPOINTS):
                values = pd.to_numeric(frame[angle], errors="coerce")
                if values.nunique() > _MOST_ANGLES:
                    width = (values.max() - values.min()) / (_MOST_ANGLES // 2)
                    values = (values / width).round() * width
                means = frame.entropy.groupby(values.to_numpy()).mean()
                for value, mean in means.items() if len(means) > 1 else ():
                    found[name, angle][value].append(mean)
    return found


def entropies(material: Material) -> Iterator[Plot]:
    pooled = [(variant, _pooled(material, variant.runs)) for variant in material.variants]
    pooled = [(variant, sets) for variant, sets in pooled if len(sets) > 1]
    every_set = list(dict.fromkeys(name for _, sets in pooled for name in sets))
    names = sorted(every_set, key=lambda name: (name != "test", name != "ood", natural(name)))[
        : len(COLOURS)
    ]
    for ending, some in pages(pooled, 6):
        figure, every = style.panels(len(some), most=2 if len(some) == 4 else 3, sharey=True)
        for axes, (variant, sets) in zip(every, some, strict=True):
            edges = np.linspace(0, max(1e-3, *(f.entropy.max() for f in sets.values())), 31)
            for index, name in ((i, name) for i, name in enumerate(names) if name in sets):
                shares = np.histogram(sets[name].entropy, edges)[0] * 100 / len(sets[name])
                look = {k: v for k, v in style.look(index).items() if k != "marker"}
                axes.stairs(shares, edges, label=_set_name(variant, name), linewidth=1.3, **look)
            axes.set(xlabel=_ENTROPY, title=style.short(variant.label, 30))
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            axes.set_yticks([0, 1, 10, 100], ["0", "1", "10", "100"])
            axes.set_ylim(0, 100)
        figure.supylabel("Share of the set's images (%)")
        style.legend(figure)
        caption = (
            "After the paper's Figure 3. A histogram for each set, of all seeds' predictions; the "
            "scale is logarithmic above 1%. A model that knows its limits puts unfamiliar images "
            f"to the right.{_draws([variant for variant, _ in some])}"
        )
        if len(names) < len(every_set):
            caption += f" It shows {len(names)} of the {len(every_set)} sets."
        yield Plot(f"entropy{ending}", "Entropy in and out of distribution", caption, figure)


def reliability(material: Material) -> Iterator[Plot]:
    for ending, variants in batches(material.variants):
        tests = [(v, _pooled(material, v.runs).get("test")) for v in variants]
        shown = [(v, frame) for v, frame in tests if frame is not None and "label_2" not in frame]
        if not shown:
            continue
        figure, (diagram, counts) = style.panels(2, height=3)
        diagram.plot([0, 100], [0, 100], color=GREY, linewidth=0.8)
        for variant, frame in shown:
            bins = calibration(frame)
            full, look = bins[bins.images >= _FEWEST_IN_A_BIN], style.look(variant.index)
            diagram.plot(full.confidence, full.accuracy, label=style.short(variant.label), **look)
            counts.plot(bins.confidence, 100 * bins.images / len(frame), **look)
        diagram.set(xlabel="Confidence (%)", ylabel="Test accuracy (%)")
        counts.set(
            xlabel="Confidence (%)", ylabel="Share of the images (%)", xlim=diagram.get_xlim()
        )
        style.logarithmic(counts, "y")
        style.legend(figure)
        caption = (
            f"Test images in {_BINS} bins of confidence, from all seeds. Left: the accuracy in "
            f"each bin of {_FEWEST_IN_A_BIN} images or more; below the diagonal, a model is too "
            "sure. Right: each bin's share of the images."
        )
        yield Plot(f"reliability{ending}", "Reliability", caption, figure)


def calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    """For each bin that has images: their number, mean confidence and accuracy, in percent."""
    right, confidence = predictions.label == predictions.predicted, predictions.confidence
    both = pd.DataFrame({"confidence": 100 * confidence, "accuracy": 100.0 * right})
    bins = both.groupby(np.minimum((confidence.to_numpy() * _BINS).astype(int), _BINS - 1))
    return bins.mean().assign(images=bins.size())


def _pooled(material: Material, runs: list[RunRecord]) -> dict[str, pd.DataFrame]:
    sets = defaultdict(list)
    for run in runs:
        for name, frame in material.predictions(run).items():
            sets[name].append(frame)
    return {name: pd.concat(frames, ignore_index=True) for name, frames in sets.items()}


def _set_name(variant: Variant, name: str) -> str:
    ood = variant.runs[0].config.data.ood
    return f"{ood.name or 'data.ood'} (out of distribution)" if name == "ood" and ood else name


def _draws(variants: list[Variant]) -> str:
    """How the rows with a posterior predict."""
    runs = [variant.runs[0] for variant in variants if variant.runs[0].history[-1].get("kl")]
    kinds = {"draws" if run.config.train.eval_samples else "its mean" for run in runs}
    return f" A model with a posterior predicts with {' or '.join(sorted(kinds))}." * bool(kinds)
