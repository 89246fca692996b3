"""A figure for a phone: its panels one under another, so that its text keeps its size."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsweep.report.figures import style

_WIDTH = 3.6  # inches
_AROUND_A_PANEL = 0.55  # for its title, ticks and label
_TALLEST_PLOT = 2.3  # of a panel of lines or dots; a list of names keeps its height


def stack_panels(figure: Figure) -> None:
    """Rearrange a figure that has been laid out. That costs far less than drawing another."""
    panels = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    heights = [_height(axes, figure) for axes in panels]
    grid = figure.add_gridspec(len(panels), 1, height_ratios=heights)
    shared_label = figure.get_supylabel()
    for index, axes in enumerate(panels):
        axes.set_subplotspec(grid[index])
        axes.tick_params(labelleft=True)
        axes.xaxis.label.set_wrap(True)
        if shared_label:
            axes.set_ylabel(shared_label)
    if shared_label:
        figure.supylabel("")
    figure.set_size_inches(_WIDTH, sum(heights) + _AROUND_A_PANEL * len(panels))
    if figure.legends:
        figure.legends.clear()
        style.legend(figure)
    if len(panels) < len(figure.axes):  # a colour bar takes a further pass to find its new place
        style.lay_out(figure)


def _height(axes: Axes, figure: Figure) -> float:
    height = axes.get_position().height * figure.get_figheight()
    if axes.containers:
        return height
    return min(height, _TALLEST_PLOT)
