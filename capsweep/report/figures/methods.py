"""Error and step time, row by row."""

import itertools
from collections.abc import Iterator
from statistics import fmean, median

import numpy as np

from capsweep.metrics import MAIN, as_accuracy, heading
from capsweep.records.record import RunRecord
from capsweep.report.figures import style
from capsweep.report.figures.inputs import Material, Variant
from capsweep.report.figures.style import COLOURS, Plot

_ERRORS = ["test_error", "novel_error"]
_METHOD = ("model.name", "model.activation")


def error_and_time(material: Material) -> Iterator[Plot]:
    if len(variants := material.variants) < 2:
        return
    found = [[run.metrics() | _step(run) for run in variant.runs] for variant in variants]
    have = {key for runs in found for figures in runs for key in figures}
    errors = [key for key in _ERRORS if key in have] or [MAIN]
    keys = [key for key in (*errors, "step") if key in have]
    if not keys:
        return
    told = [key for key in _METHOD if len({v.settings.get(key) for v in variants} - {None}) > 1]
    figure, every = style.panels(len(keys), height=0.6 + 0.33 * len(variants), sharey=True)
    for axes, key in zip(every, keys, strict=True):
        shown = as_accuracy(key) if material.accuracy else key
        for place, runs in enumerate(found):
            if values := [
                one[key] if shown == key else 100 - one[key] for one in runs if key in one
            ]:
                axes.barh(place, fmean(values), 0.6, color=COLOURS[5], label="_nolegend_")
                apart = np.linspace(-0.3, 0.3, len(values) + 2)[1:-1]  # so that equal seeds show
                axes.scatter(values, place + apart, 7, "black", zorder=3)
        axes.set(xlabel="Time of a training step (ms)" if key == "step" else heading(shown))
    every[0].set_yticks(range(len(variants)), [_label(variant, told) for variant in variants])
    every[0].invert_yaxis()
    figure.supylabel("Model")
    caption = "After the paper's Figure 4. Bars are means and dots are seeds."
    if "step" in keys:
        caption += (
            " Step times are medians over epochs, at each row's own batch size and with whatever "
            "else the machine ran; capsweep bench --only routing times the methods side by side."
        )
    kinds = ["accuracy" if material.accuracy else "error"] * (keys[0] != "step")
    title = " and ".join([*kinds, *["step time"] * ("step" in keys)]).capitalize()
    yield Plot("methods", f"{title} of each row", caption, figure)


def _step(run: RunRecord) -> dict[str, float]:
    """Older records have no step counts."""
    lines = [{"steps": 0.0}, *(line for line in run.history if "steps" in line)]
    times = [
        1000 * line["train_seconds"] / (line["steps"] - before["steps"])
        for before, line in itertools.pairwise(lines)
    ]
    return {"step": median(times)} if times else {}


def _label(variant: Variant, keys: list[str]) -> str:
    values = (variant.settings.get(key) for key in keys)
    unsaid = [value for value in values if value and value not in variant.label.lower()]
    return style.short(variant.label + f" ({', '.join(unsaid)})" * bool(unsaid))
