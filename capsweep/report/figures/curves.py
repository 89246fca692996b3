"""Figures by epoch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.figure import Figure

from capsweep.metrics import MAIN, heading
from capsweep.report.figures import style
from capsweep.report.figures.inputs import Material, Variant, batches
from capsweep.report.figures.style import Plot

_BAND = "A line is the mean of a row's final seeds, and its band is their range."


def learning_curves(material: Material) -> Iterator[Plot]:
    labels = {"loss": "Training loss (each model's own)"}
    labels |= {name: heading(name) for name in (MAIN, "val_affine_error")}
    for ending, variants in batches(material.variants):
        caption = f"{_BAND} Each model has its own loss, so compare the errors."
        if any(variant.settings.get("model.loss") == "spread" for variant in variants):
            caption += " The spread loss may rise, since its margin grows through training."
        yield Plot(f"curves{ending}", "Learning curves", caption, _by_epoch(variants, labels))


def bound_curves(material: Material) -> Iterator[Plot]:
    labels = {"elbo": "ELBO (nats an image)", "kl": "KL from the prior (nats)"}
    for ending, variants in batches(with_a_bound(material)):
        caption = f"After the paper's Figure 4. {_BAND}"
        title = "The ELBO and the KL through training"
        yield Plot(f"bound-curves{ending}", title, caption, _by_epoch(variants, labels))


def with_a_bound(material: Material) -> list[Variant]:
    """The rows whose models have a posterior."""
    last = [(variant, variant.runs[0].history[-1]) for variant in material.variants]
    return [variant for variant, line in last if line.get("kl") and "elbo" in line]


def _by_epoch(variants: Sequence[Variant], labels: Mapping[str, str]) -> Figure:
    keys = [key for key in labels if any(key in one.runs[0].history[-1] for one in variants)]
    figure, every = style.panels(len(keys))
    for axes, key in zip(every, keys, strict=True):
        for variant in variants:
            seeds = defaultdict(list)
            for line in (line for run in variant.runs for line in run.history if key in line):
                seeds[line["epoch"]].append(line[key])
            if seeds:
                style.band(axes, seeds, variant.index, variant.label)
        axes.set(xlabel="Epoch", ylabel=labels[key])
        style.whole_numbers(axes)
        style.logarithmic(axes, "y")
    style.legend(figure)
    return figure
