"""What a search's figures share: how trials are marked, and the axis of a searched setting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from capsweep.formatting import format_value
from capsweep.report.figures import style
from capsweep.report.figures.colours import COLOURS, GREY
from capsweep.search.estimates import Estimate, values_across
from capsweep.study.space import Choices, Domain

STOPPED: dict[str, Any] = {"marker": "x", "s": 20, "color": GREY, "label": "stopped early"}
FINISHED: dict[str, Any] = {"s": 20, "color": COLOURS[0], "zorder": 3, "label": "finished"}
PICK: dict[str, Any] = {
    "marker": "*",
    "s": 150,
    "color": COLOURS[1],
    "zorder": 4,
    "label": "winner",
}
FAILED: dict[str, Any] = {"marker": "^", "s": 30, "color": COLOURS[6], "label": "failed"}
_RAISED = 6  # points, from a panel's top to the marks above it


def scatter(axes: Axes, points: Sequence[tuple[Any, Any]], look: dict[str, Any]) -> None:
    if points:
        xs, ys = zip(*points, strict=True)
        axes.scatter(xs, ys, **look)


def above(axes: Axes, places: Sequence[Any], look: dict[str, Any]) -> None:
    """Mark trials that have no final value at these x, over the top of the panel."""
    if not places:
        return
    figure: Any = axes.figure
    raised = offset_copy(axes.get_xaxis_transform(), figure, y=_RAISED, units="points")
    axes.scatter(places, np.ones(len(places)), transform=raised, clip_on=False, **look)
    # The layout leaves room for a title, and not for marks.
    axes.set_title(" ", fontsize=4, pad=2 * _RAISED)
    axes.update_datalim([(place, 1) for place in places], updatey=False)
    axes.autoscale_view()


def intervals(
    axes: Axes, places: Sequence[Any], estimates: Sequence[Estimate], colour: str, label: str
) -> None:
    """An open dot for each estimate, on a bar for its interval."""
    values, lows, highs = zip(*estimates, strict=True)
    axes.vlines(places, lows, highs, color=colour, linewidth=1, zorder=3.5)
    axes.scatter(places, values, 20, "white", edgecolors=colour, zorder=3.6, label=label)


def placing(domain: Domain) -> Callable[[Any], float]:
    """A function from a value to its place on the setting's axis. Listed ones are evenly spaced."""
    return values_across(domain).index if isinstance(domain, Choices) else float


def cell_edges(domain: Domain) -> list[float]:
    """Of the cells around `values_across` a setting, on its axis."""
    values = np.array([*map(placing(domain), values_across(domain))], float)
    if isinstance(domain, Choices):
        return [*(values - 0.5), values[-1] + 0.5]
    if domain.log:
        return [domain.low, *np.sqrt(values[:-1] * values[1:]), domain.high]
    return [domain.low, *(values[:-1] + values[1:]) / 2, domain.high]


def span(axes: Axes, which: str, domain: Domain) -> None:
    """Stretch a setting's axis over all that was searched, and name any listed values."""
    if isinstance(domain, Choices):
        names = [format_value(value, 4) for value in values_across(domain)]
        axis = axes.xaxis if which == "x" else axes.yaxis
        is_tight = which == "x" and len("  ".join(names)) > 26
        slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_tight else {}
        axis.set_ticks(range(len(names)), [style.short(name, 20, 1) for name in names], **slanted)
        ends = (-0.4, len(names) - 0.6)
    else:
        ends = (domain.low, domain.high)
    axes.update_datalim([(end, end) for end in ends], updatex=which == "x", updatey=which == "y")
    if not isinstance(domain, Choices) and domain.log:
        style.logarithmic(axes, which, always=True)
    axes.autoscale_view()
