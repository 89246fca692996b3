"""The report's figures in order, and what a study needs to have each."""

from collections.abc import Callable, Iterator

from capsweep.report.figures import curves, effects, methods, pictures, routing, search, uncertainty
from capsweep.report.figures.material import Material
from capsweep.report.figures.style import Plot
from capsweep.report.figures.trials import FEWEST_FOR_IMPORTANCES

Drawer = Callable[[Material], Iterator[Plot]]

CONTENTS: dict[str, dict[Drawer, str]] = {
    "Training": {
        curves.learning_curves: "Learning curves need a finished final run's record",
        methods.error_and_time: "Error and step time need two rows",
    },
    "The search": {
        search.best_so_far: "The best so far needs a search",
        search.settings: "Settings against the objective need a search",
        search.importances: (
            f"Importances need {FEWEST_FOR_IMPORTANCES} trials over two or more settings"
        ),
        search.concentration_and_beta: "Concentration against β needs a search over both",
        search.front: "The front of error against size needs trials of different sizes",
    },
    "Routing and the posterior": {
        routing.distance_from_uniform: "The distance from uniform needs a routing model",
        routing.simplex: "The simplex needs uncertain with the Dirichlet prior, and three classes",
        routing.heat_maps: "Heat maps need uncertain with a posterior over its connections",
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
