"""Figures from the saved capsule models: their routing, posteriors and heat maps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.tri import Triangulation, UniformTriRefiner
from numpy.typing import NDArray

from capsweep.report.figures import style
from capsweep.report.figures.inputs import ReportInputs, batches, most_seeds, pages
from capsweep.report.figures.style import Plot
from capsweep.report.saved_models import MOST_SEEDS

_CORNERS = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
_PIXEL = "Position in the input"


def distance_from_uniform(inputs: ReportInputs) -> Iterator[Plot]:
    routing = [variant for variant in inputs.variants if inputs.models[variant.name].routes]
    for ending, variants in batches(routing):
        figure, (axes,) = style.panels(1)
        for variant in variants:
            layers = inputs.models[variant.name].distances
            if layers:
                style.band(axes, layers, variant.index, variant.label)
        if not axes.lines:
            continue
        axes.set(xlabel="Routing layer", ylabel="Distance from uniform (%)")
        axes.set_ylim(bottom=0)
        style.whole_numbers(axes)
        style.legend(figure)
        caption = (
            "The share of a part's routing weight that would have to move to make it uniform, "
            "averaged over parts: the total variation. Near 0, the routing decides nothing. "
        )
        if any(variant.has_global_routing for variant in variants):
            caption += "With routing uncertainty, the weights are the posterior's centre. "
        if not all(variant.has_global_routing for variant in variants):
            caption += "Routing that depends on the image is its last round on validation images. "
        caption += style.band_caption(figure, most_seeds(variants), "A point")
        if most_seeds(variants) > MOST_SEEDS:
            caption += f" Only {MOST_SEEDS} runs of a row are used."
        title = "How far each layer's routing is from uniform"
        yield Plot(f"routing{ending}", title, caption, figure)


def simplex(inputs: ReportInputs) -> Iterator[Plot]:
    found = []
    for variant in inputs.variants:
        model = inputs.models[variant.name]
        if model.concentrations and len(model.classes) >= 3:
            prior, posterior = model.concentrations
            found.append((variant, model.classes[:3], prior, posterior))
    for ending, some in pages(found, 4):
        figure, every = style.panels(3 * len(some), height=2.1)
        for row, (variant, classes, prior, posterior) in enumerate(some):
            parts = np.random.default_rng(0).permutation(len(posterior))[[0, -1]]
            shown = {"Prior": np.full(3, prior)}
            for part in parts:
                shown[f"Part {part}"] = posterior[part, :3]
            for axes, (name, alphas) in zip(every[3 * row :], shown.items(), strict=False):
                shade = _density(axes, alphas, classes)
                axes.set_title(f"{name}: {', '.join(f'{alpha:.3g}' for alpha in alphas)}")
            every[3 * row].set_ylabel(style.short(variant.label, 24))
        figure.colorbar(shade, ax=every, label="Density, over its peak", aspect=30)
        figure.supxlabel("A part's connection, shared among three classes")
        figure.supylabel("Model")
        caption = (
            "The Dirichlet prior, and the posteriors of two random "
            "parts in the class layer, of the first seed, over the first three classes; the titles "
            "give their concentrations. At a corner, the part belongs wholly to that class."
        )
        caption += style.modelled_on(2)
        yield Plot(f"simplex{ending}", "Posteriors on a simplex", caption, figure, is_grid=True)


def _density(axes: Axes, alphas: NDArray[Any], classes: list[str]) -> Any:
    """Draw the density of a Dirichlet over three classes. Returns what a colour bar needs."""
    mesh = UniformTriRefiner(Triangulation(*_CORNERS.T)).refine_triangulation(subdiv=6)
    third = mesh.y / _CORNERS[2, 1]
    shares = np.stack([1 - mesh.x - third / 2, mesh.x - third / 2, third], 1).clip(0.01, None)
    logs = np.log(shares / shares.sum(1, keepdims=True)) @ (alphas - 1)
    shade = axes.tripcolor(
        mesh,
        np.exp(logs - logs.max()),
        cmap="viridis",
        vmin=0,
        vmax=1,
        shading="gouraud",
        rasterized=True,
    )
    for (x, y), name, side in zip(_CORNERS, classes, ("left", "right", "center"), strict=True):
        place: dict[str, Any] = {"va": "bottom" if y else "top", "ha": side}
        axes.text(x, y + (0.02 if y else -0.03), style.short(name, 12, 1), **place)
    axes.set(aspect=1, xticks=[], yticks=[], ylim=(-0.14, 1.0), frame_on=False)
    return shade


def heat_maps(inputs: ReportInputs) -> Iterator[Plot]:
    for variant in inputs.variants:
        model = inputs.models[variant.name]
        maps = model.maps
        if maps is None:
            continue
        # A row of panels: its maps, its colours, and its colour bar's label if it has a bar.
        rows = {"z": (100 * maps.connections, "PuOr_r", "z, from uniform (%)")}
        if maps.inputs is not None and maps.weighted is not None:
            rows = {"Input": (maps.inputs, "gray", ""), **rows}
            rows["a · z"] = (maps.weighted, "viridis", "a · z")
        columns = len(maps.classes)
        figure, every = style.panels(len(rows) * columns, columns, min(1.5, 0.3 + 6 / columns))
        figure.set_figwidth(min(figure.get_figwidth(), 2 + 1.5 * columns))
        for row, (name, (values, colours, scale)) in enumerate(rows.items()):
            own = every[row * columns : (row + 1) * columns]
            limits = (values.min(), values.max())
            if name == "z":  # with uniform routing in the middle of the scale
                reach = max(np.abs(values).max(), 1e-9)
                limits = (-reach, reach)
            for column, axes in enumerate(own):
                shade = axes.imshow(values[column], colours, clim=limits)
                if scale and maps.inputs is not None:
                    _outline(axes, maps.inputs[column])
                axes.set(xticks=[], yticks=[])
                if row == 0:
                    axes.set_title(style.short(maps.classes[column], 80 // columns + 2, 1))
            own[0].set_ylabel(name)
            if scale:
                figure.colorbar(shade, ax=own, label=style.short(scale, 12), aspect=8, pad=0.01)
        for axes in every:  # a colour bar draws its row's panels towards it
            axes.set_anchor("C")
        figure.supxlabel(f"{_PIXEL}, across; a column for each class")
        figure.supylabel(f"{_PIXEL}, down")
        fields = f"fields {maps.field} pixels wide" if maps.field else "evenly spaced fields"
        caption = (
            "The weights z that connect parts to each class, for the first seed. z is global: one "
            "set of connections serves every image, so a class's z map is the same whatever input "
            "lies under it. It shows where that class usually draws on parts, and does not "
            "explain any one prediction. "
            f"The maps have {maps.grid[0]} × {maps.grid[1]} values, set at the "
            f"centres of {fields} and smoothed."
        )
        if "Input" in rows:
            caption += (
                " Only a · z, which weights z by the parts' activations, depends on the image. "
                "Inputs are validation images, in grey, and a black line is their outline."
            )
        if columns < len(model.classes):
            caption += f" It shows {columns} of the {len(model.classes)} classes."
        caption += style.modelled_on(5)
        ending, whose = inputs.endings(variant)
        yield Plot(
            f"heat-maps{ending}",
            f"The class layer's connections{whose}",
            caption,
            figure,
            is_grid=True,
        )


def _outline(axes: Axes, picture: NDArray[Any]) -> None:
    if picture.min() < picture.max():
        middle = (picture.min() + picture.max()) / 2
        axes.contour(picture, [middle], colors="black", linewidths=0.5)
