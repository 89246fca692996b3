"""Figures by epoch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from matplotlib.figure import Figure

from capsweep.metrics import MAIN, heading
from capsweep.report.figures import style
from capsweep.report.figures.inputs import ReportInputs, ReportRow, batches, most_seeds
from capsweep.report.figures.style import Plot
from capsweep.tables.frames import keys_of


def learning_curves(inputs: ReportInputs) -> Iterator[Plot]:
    labels = {"loss": "Training loss"}
    for name in (MAIN, "val_affine_error", "val_novel_error"):
        labels[name] = heading(name)
    for ending, variants in batches(inputs.variants):
        figure = _by_epoch(variants, labels)
        seeds = style.band_caption(figure, most_seeds(variants))
        caption = f"The runs behind the table, by epoch. {seeds}"
        if len(set(map(_loss_of, variants))) > 1:
            caption += " Each model has its own loss, so their losses cannot be compared."
        if any(_loss_of(variant)[1] == "spread" for variant in variants):
            caption += " The spread loss may rise, since its margin grows through training."
        yield Plot(f"curves{ending}", "Learning curves", caption, figure)


def _loss_of(variant: ReportRow) -> tuple[str, str | None]:
    settings = variant.settings
    return settings["model.name"], settings.get("train.loss") or settings.get("model.loss")


def bound_curves(inputs: ReportInputs) -> Iterator[Plot]:
    labels = {"elbo": "ELBO (nats an image)", "kl": "KL from the prior (nats)"}
    for ending, variants in batches(with_a_bound(inputs)):
        figure = _by_epoch(variants, labels)
        seeds = style.band_caption(figure, most_seeds(variants))
        caption = (
            "The evidence lower bound (ELBO), and the Kullback-Leibler divergence (KL) of the "
            f"posterior from the prior, by epoch. {seeds}{style.modelled_on(4)}"
        )
        title = "The ELBO and the KL through training"
        yield Plot(f"bound-curves{ending}", title, caption, figure)


def with_a_bound(inputs: ReportInputs) -> list[ReportRow]:
    """The rows whose models have a posterior."""
    found = []
    for variant in inputs.variants:
        last_epoch = variant.runs[0].history[-1]
        if last_epoch.get("kl") and "elbo" in last_epoch:
            found.append(variant)
    return found


def _by_epoch(variants: Sequence[ReportRow], labels: Mapping[str, str]) -> Figure:
    """A panel for each of the labelled metrics that any row has."""
    logged = keys_of(variant.runs[0].history[-1] for variant in variants)
    keys = [key for key in labels if key in logged]
    figure, every = style.panels(len(keys))
    for axes, key in zip(every, keys, strict=True):
        for variant in variants:
            seeds = _seeds_by_epoch(variant, key)
            if seeds:
                style.band(axes, seeds, variant.index, variant.label)
        axes.set(xlabel="Epoch", ylabel=labels[key])
        style.whole_numbers(axes)
        style.logarithmic(axes, "y")
    style.legend(figure)
    return figure


def _seeds_by_epoch(variant: ReportRow, key: str) -> dict[float, list[float]]:
    seeds = defaultdict(list)
    for run in variant.runs:
        for line in run.history:
            if key in line:
                seeds[line["epoch"]].append(line[key])
    return seeds
