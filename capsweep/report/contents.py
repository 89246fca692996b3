"""The page's figures, by section, and the drawing of them."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from capsweep.messages import say
from capsweep.report import parallel
from capsweep.report.figures import (
    classes,
    curves,
    effects,
    evidence,
    methods,
    pictures,
    routing,
    search,
    uncertainty,
)
from capsweep.report.figures.inputs import ReportInputs
from capsweep.report.figures.phone import stack_panels
from capsweep.report.figures.style import Plot, styled
from capsweep.search.estimates import FEWEST_TRIALS

Drawer = Callable[[ReportInputs], Iterator[Plot]]

# The page's sections, each with its figures and what the page says of one that it cannot draw.
CONTENTS: dict[str, dict[Drawer, str]] = {
    "Training": {
        curves.learning_curves: "Learning curves need a finished final run's record",
        methods.error_and_time: "Error and step time need two rows",
    },
    "Errors and robustness": {
        classes.class_curves: (
            "ROC and precision-recall curves need each class's probability on a scored test set"
        ),
        evidence.confusion: "A confusion matrix needs a scored test set with one label an image",
        evidence.robustness: (
            "Error against strength needs data.tests with noise, scale, shear, occlusion or attack"
        ),
    },
    "The search": {
        search.best_so_far: "The best so far needs a search",
        search.settings: "The effect of each setting needs a search",
        search.setting_importances: (
            f"How much each setting matters needs {FEWEST_TRIALS} trials over two or more settings"
        ),
        search.concentration_and_beta: "Concentration against β needs a search over both",
        search.front: "The front of error against size needs trials of different sizes",
    },
    "Routing and the posterior": {
        routing.distance_from_uniform: "The distance from uniform needs a routing model",
        evidence.diagnostics_by_layer: "Routing diagnostics need capsules, and metrics: [routing]",
        routing.simplex: "The simplex needs uncertain with the Dirichlet prior, and three classes",
        routing.heat_maps: "Heat maps need uncertain with a posterior over its connections",
        effects.error_against_prior: (
            "Error against the prior needs rows that differ in model.concentration or train.beta"
        ),
        curves.bound_curves: "The ELBO through training needs a model with a posterior",
        effects.bound_against_prior: (
            "The ELBO against the prior needs rows or trials that differ in model.concentration "
            "or train.beta"
        ),
    },
    "Uncertainty": {
        uncertainty.reliability: "Reliability needs a scored test set with one label an image",
        uncertainty.entropies: "Entropy histograms need data.ood or a further test set",
        uncertainty.viewpoints: (
            "Entropy against viewpoint needs test images with an attribute such as azimuth"
        ),
    },
    "Rotation and parts": {
        effects.rotation: (
            "Accuracy against rotation needs turned test sets, or rows that differ in data.rotation"
        ),
        pictures.generative: "Templates and coloured parts need an unsupervised model",
    },
}
_OF_MODELS = (  # these wait for the saved models
    routing.heat_maps,
    routing.simplex,
    routing.distance_from_uniform,
    pictures.generative,
)
_OF_MANY_PANELS = (  # these start first, so that the processes end together
    routing.heat_maps,
    search.settings,
    search.concentration_and_beta,
    effects.bound_against_prior,
)
_PIXELS_AN_INCH = 120


@dataclass
class Figures:
    sections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)  # of those that are absent
    files: dict[str, bytes] = field(default_factory=dict)  # by name


@dataclass
class _Drawn:
    """What one drawer made."""

    shown: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)


def draw_figures(inputs: ReportInputs, inspection: parallel.Started) -> Figures:
    """`inspection` is of the saved models. This process draws alone until that has ended."""
    needs: dict[Drawer, str] = {}
    for drawers in CONTENTS.values():
        needs |= drawers
    left = [draw for draw in needs if draw not in _OF_MODELS]
    drawn = {}
    with styled():
        while left and not inspection.has_ended():
            draw = left.pop(0)
            drawn[draw] = _draw(draw, inputs)
        inputs.models, warnings = inspection.result()
        left += [draw for draw in needs if draw in _OF_MODELS]
        left.sort(key=lambda draw: draw not in _OF_MANY_PANELS)
        results = parallel.results_of([partial(_draw, draw, inputs) for draw in left])
    drawn.update(zip(left, results, strict=True))

    figures = Figures()
    for section, drawers in CONTENTS.items():
        for draw in drawers:
            if drawn[draw].shown:
                figures.sections.setdefault(section, []).extend(drawn[draw].shown)
            else:
                figures.needs.append(needs[draw])
            figures.files |= drawn[draw].files
            inputs.warnings |= drawn[draw].warnings
    inputs.warnings |= warnings
    return figures


def _draw(draw: Drawer, inputs: ReportInputs) -> _Drawn:
    drawn = _Drawn()
    for plot in draw(replace(inputs, warnings=drawn.warnings)):
        say(f"Drawing {plot.name}")
        contents = plot.files()
        for kind, content in contents.items():
            drawn.files[f"{plot.name}.{kind}"] = content
        drawn.shown.append(_for_the_page(plot, contents))
    return drawn


def _for_the_page(plot: Plot, contents: dict[str, bytes]) -> dict[str, Any]:
    shown: dict[str, Any] = {"name": plot.name, "title": plot.title, "caption": plot.caption}
    shown["width"] = round(_PIXELS_AN_INCH * plot.figure.get_figwidth())
    for kind, content in contents.items():
        shown[kind] = base64.b64encode(content).decode()
    shown["phone"] = ""
    if not plot.is_grid:
        stack_panels(plot.figure)
        shown["phone"] = base64.b64encode(plot.png()).decode()
    return shown
