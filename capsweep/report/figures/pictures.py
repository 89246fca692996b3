"""What an unsupervised model draws: templates, reconstructions with coloured parts, and samples."""

import io
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from capsweep.report.figures.inputs import ReportInputs
from capsweep.report.figures.style import Plot

_AXES = {
    "templates": ("Part", ["As learned", "In its colour"]),
    "reconstructions": ("Validation image", ["Input", "Reconstruction", "Parts"]),
    "samples": ("Draw from the prior", ["Prior", "One object", "Half the noise"]),
}
_CONTENTS = {
    "templates": "the learned templates",
    "reconstructions": "validation images over their reconstructions",
    "samples": "images drawn from the prior",
}


def generative(inputs: ReportInputs) -> Iterator[Plot]:
    for variant in inputs.variants:
        files = inputs.models[variant.name].pictures
        pictures = {}
        for name in _AXES:
            if name in files:
                pictures[name] = np.asarray(Image.open(io.BytesIO(files[name])))
        if not pictures:
            continue
        heights = [5.7 * one.shape[0] / one.shape[1] for one in pictures.values()]
        figure = Figure((7, min(9, sum(heights) + 0.4 * len(heights))), layout="constrained")
        every = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (name, picture) in zip(every, pictures.items(), strict=True):
            across, rows = _AXES[name]
            if "templates" not in pictures:  # it has neither parts nor objects
                rows = rows[:1] if name == "samples" else rows[:2]
            axes.imshow(picture, interpolation="nearest")
            axes.set_yticks((np.arange(len(rows)) + 0.5) * len(picture) / len(rows), rows)
            axes.set(xticks=[], xlabel=across, frame_on=False)
            axes.tick_params(length=0)
            axes.grid(False)
        figure.supylabel("What is shown")
        caption = f"From the first seed: {', '.join(_CONTENTS[name] for name in pictures)}."
        if {"templates", "reconstructions"} <= pictures.keys():
            caption += (
                " A part has the same colour in both panels; past eight parts, colours repeat."
            )
        title = "Templates and parts" if "templates" in pictures else "Reconstructions"
        yield Plot(
            f"generative-{variant.slug}", f"{title}: {variant.label}", caption, figure, is_grid=True
        )
