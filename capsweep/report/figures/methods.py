"""Error and step time, row by row."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import numpy as np
from matplotlib.axes import Axes

from capsweep.metrics import MAIN, as_accuracy, heading
from capsweep.records.record import RunRecord
from capsweep.report.figures import style
from capsweep.report.figures.colours import COLOURS
from capsweep.report.figures.inputs import ReportInputs, ReportRow
from capsweep.report.figures.style import Plot
from capsweep.sample import Sample
from capsweep.tables.frames import keys_of

_ERRORS = ["test_error", "novel_error"]
_METHOD = ("model.name", "model.activation")


def error_and_time(inputs: ReportInputs) -> Iterator[Plot]:
    variants = inputs.variants
    if len(variants) < 2:
        return
    rows = [_seeds_by_metric(variant) for variant in variants]
    measured = keys_of(rows)
    errors = [key for key in _ERRORS if key in measured] or [MAIN]
    keys = [key for key in (*errors, "step") if key in measured]
    if not keys:
        return
    figure, every = style.panels(len(keys), height=0.6 + 0.33 * len(variants), sharey=True)
    for axes, key in zip(every, keys, strict=True):
        shown = as_accuracy(key) if inputs.accuracy else key
        for place, row in enumerate(rows):
            values = row.get(key, [])
            if shown != key:
                values = [100 - error for error in values]
            if values:
                _bar(axes, place, values)
        axes.set(xlabel="Time of a training step (ms)" if key == "step" else heading(shown))
    every[0].set_yticks(range(len(variants)), _labels(variants))
    every[0].invert_yaxis()
    figure.supylabel("Model")

    caption = "Bars are means and dots are seeds."
    subjects = []
    if keys[0] != "step":
        subjects.append("accuracy" if inputs.accuracy else "error")
    if "step" in keys:
        subjects.append("step time")
        caption += (
            " Step times are medians over epochs, at each model's own batch size and with whatever "
            "else the machine ran, so they are only a rough guide."
        )
    yield Plot("methods", f"{' and '.join(subjects).capitalize()} of each model", caption, figure)


def _bar(axes: Axes, place: int, seeds: list[float]) -> None:
    axes.barh(place, Sample.of(seeds).mean, 0.6, color=COLOURS[5], label="_nolegend_")
    apart = np.linspace(-0.3, 0.3, len(seeds) + 2)[1:-1]  # so that equal seeds show
    axes.scatter(seeds, place + apart, 7, "black", zorder=3)


def _seeds_by_metric(variant: ReportRow) -> dict[str, list[float]]:
    """Each metric's value in each seed, with the median time of a step as `step`."""
    seeds = defaultdict(list)
    for key in (*_ERRORS, MAIN):
        if variant.scores(key):
            seeds[key] = variant.scores(key)
    for runs in variant.seeds:
        times = []
        for run in runs:
            times += _step_milliseconds(run)
        if times:
            seeds["step"].append(median(times))
    return seeds


def _step_milliseconds(run: RunRecord) -> list[float]:
    """The time of a step in each epoch whose steps were counted."""
    times = []
    steps_before = 0.0
    for line in run.history:
        if "steps" in line:
            times.append(1000 * line["train_seconds"] / (line["steps"] - steps_before))
            steps_before = line["steps"]
    return times


def _labels(variants: list[ReportRow]) -> list[str]:
    """Each row's label, and its method if the rows differ in that and the label does not say it."""
    differing = []
    for key in _METHOD:
        values = {variant.settings.get(key) for variant in variants}
        if len(values - {None}) > 1:
            differing.append(key)
    labels = []
    for variant in variants:
        label = variant.label
        method = [variant.settings.get(key) for key in differing]
        unsaid = [word for word in method if word and word not in label.lower()]
        if unsaid:
            label += f" ({', '.join(unsaid)})"
        labels.append(style.short(label))
    return labels
