"""Figures by epoch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.figure import Figure

from capsweep.metrics import MAIN, heading
from capsweep.report.figures import style
from capsweep.report.figures.inputs import Material, Variant, batches, most_seeds
from capsweep.report.figures.style import Plot


def learning_curves(material: Material) -> Iterator[Plot]:
    labels = {"loss": "Training loss"}
    labels |= {name: heading(name) for name in (MAIN, "val_affine_error", "val_novel_error")}
    for ending, variants in batches(material.variants):
        figure = _by_epoch(variants, labels)
        caption = f"The final runs, by epoch. {style.band_caption(figure, most_seeds(variants))}"
        if len({(v.settings["model.name"], v.settings.get("model.loss")) for v in variants}) > 1:
            caption += " Each model has its own loss, so their losses cannot be compared."
        if any(variant.settings.get("model.loss") == "spread" for variant in variants):
            caption += " The spread loss may rise, since its margin grows through training."
        yield Plot(f"curves{ending}", "Learning curves", caption, figure)


def bound_curves(material: Material) -> Iterator[Plot]:
    labels = {"elbo": "ELBO (nats an image)", "kl": "KL from the prior (nats)"}
    for ending, variants in batches(with_a_bound(material)):
        figure = _by_epoch(variants, labels)
        seeds = style.band_caption(figure, most_seeds(variants))
        caption = f"The final runs, by epoch, after the paper's Figure 4. {seeds}"
        title = "The ELBO and the KL through training"
        yield Plot(f"bound-curves{ending}", title, caption, figure)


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
