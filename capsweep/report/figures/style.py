"""What the figures share. Each colour has a marker and a dash of its own."""

import io
import math
import struct
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import imagecodecs
import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray
from PIL import PngImagePlugin

from capsweep.report.figures import font
from capsweep.report.figures.colours import COLOURS
from capsweep.report.figures.private import remember_ticks, remembering_texts
from capsweep.sample import Sample

_MARKERS = "os^DvPX"
_DASHES: tuple[Any, ...] = (
    "-",
    "--",
    "-.",
    ":",
    (0, (6, 1.5)),
    (0, (3, 1, 1, 1, 1, 1)),
    (0, (1, 2)),
)
_PAPER = "De Sousa Ribeiro et al. (2020)"
_WIDTH = 7.0  # inches, a page's text
_MARGIN = 0.07  # above and below a panel, which leaves a mark on its edge whole
_PNG_HEADER = 33  # bytes
_SETTINGS = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titley": 1,  # or matplotlib measures the ticks again, in case any are on top
    "figure.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "legend.handlelength": 3,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "figure.dpi": 170,
    "savefig.dpi": "figure",
}


@dataclass(frozen=True)
class Plot:
    """A figure with its text. `name` is safe in a file name.

    On a phone its panels are stacked. If their grid means something, it scrolls instead.
    """

    name: str
    title: str
    caption: str
    figure: Figure
    is_grid: bool = False

    def files(self) -> dict[str, bytes]:
        """The figure in each format. Without a date, the same figure gives the same bytes."""
        png = self.png()
        pdf = io.BytesIO()
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return {"png": png, "pdf": pdf.getvalue()}

    def png(self) -> bytes:
        lay_out(self.figure)
        canvas = self.figure.canvas
        assert isinstance(canvas, FigureCanvasAgg)
        canvas.draw()
        return _as_png(np.asarray(canvas.buffer_rgba()), self.figure.dpi)


def _as_png(pixels: NDArray[np.uint8], dpi: float) -> bytes:
    """`savefig` tries five filters on each row, which is slow. Flat colours need none."""
    plain = bytes(imagecodecs.png_encode(pixels, level=3, filter=imagecodecs.PNG.FILTER.NONE))
    content = io.BytesIO()
    content.write(plain[:_PNG_HEADER])
    dots_a_metre = round(dpi / 0.0254)  # from which a word processor takes the figure's size
    PngImagePlugin.putchunk(content, b"pHYs", struct.pack(">IIB", dots_a_metre, dots_a_metre, 1))
    content.write(plain[_PNG_HEADER:])
    return content.getvalue()


def lay_out(figure: Figure) -> None:
    """For every format at once. Left to `savefig`, it would take a further drawing in each."""
    FigureCanvasAgg(figure)
    remember_ticks(figure)
    ConstrainedLayoutEngine(h_pad=_MARGIN).execute(figure)
    figure.set_layout_engine(None)


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside this, which sets a user's matplotlibrc aside."""
    settings = _SETTINGS | {"font.family": font.families()}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        with remembering_texts():
            yield


def panels(
    count: int, most: int = 3, height: float = 2.6, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure with this many panels, in rows of up to `most`."""
    rows = math.ceil(count / most)
    columns = math.ceil(count / rows)
    width = _WIDTH if count > 1 else 0.7 * _WIDTH
    figure = Figure((width, rows * height + 0.3), layout="constrained")
    every = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in every[count:]:
        spare.remove()
    for axes in every[:count]:
        axes.tick_params(labelbottom=True)
    return figure, every[:count]


def line_style(index: int) -> dict[str, Any]:
    """The style of a series. Series differ in shape as well as in colour."""
    index %= len(COLOURS)
    return {"color": COLOURS[index], "marker": _MARKERS[index], "linestyle": _DASHES[index]}


def short(text: str, width: int = 34, lines: int = 2) -> str:
    """A name, wrapped and cut to fit a label."""
    plain = "".join(char if char.isprintable() else " " for char in text)
    return "\n".join(textwrap.wrap(plain, width, max_lines=lines, placeholder="…")) or " "


def band(axes: Axes, seeds: Mapping[float, Sequence[float]], index: int, label: str) -> None:
    """At each x, the seeds' mean as a line and their range as a band."""
    xs = sorted(seeds)
    means = [Sample.of(seeds[x]).mean for x in xs]
    lows = [min(seeds[x]) for x in xs]
    highs = [max(seeds[x]) for x in xs]
    style = line_style(index)
    axes.plot(xs, means, label=short(label), markevery=1 + len(xs) // 40, **style)
    if len(xs) > 1:
        axes.fill_between(xs, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
    else:
        axes.vlines(xs, lows, highs, color=style["color"])


def band_caption(figure: Figure, seeds: int, what: str = "A line") -> str:
    """What `band` drew, for rows that have up to that many seeds."""
    if seeds < 2:
        return f"{what} is one seed."
    firsts = (axes.lines[0].get_path() for axes in figure.axes if axes.lines)
    spread = "bar" if all(len(points) < 2 for points in firsts) else "band"
    return f"{what} is the mean over seeds, and its {spread} is their range."


def modelled_on(number: int) -> str:
    """The caption's sentence on the published figure that this one follows."""
    return f" The layout follows Figure {number} of {_PAPER}."


def legend(figure: Figure) -> None:
    """Add one legend under all the panels, and make room for it."""
    named = {}
    for axes in figure.axes:
        for artist in (*axes.lines, *axes.collections, *axes.patches):
            label = str(artist.get_label())
            if label != "_nolegend_" and not label.startswith("_child"):
                named[label] = artist
    if not named:
        return
    longest = max(len(line) for line in "\n".join(named).split("\n"))
    column_width = 0.65 + 0.07 * longest  # inches
    columns = min(len(named), max(1, int(figure.get_figwidth() / column_width)))
    lines_a_row = 2 if any("\n" in label for label in named) else 1
    rows = math.ceil(len(named) / columns)
    figure.set_figheight(figure.get_figheight() + 0.18 * lines_a_row * rows)
    figure.legend(named.values(), named, loc="outside lower center", ncols=columns)


def logarithmic(axes: Axes, which: str, always: bool = False) -> None:
    """Make an axis logarithmic, if its values are positive and span more than a factor of ten."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    if not 0 < low < high < math.inf or not (always or high > 10 * low):
        return
    axes.set(**{f"{which}scale": "log"})
    plain_logarithmic_ticks(axis, low, high)


def plain_logarithmic_ticks(axis: Axis, low: float, high: float) -> None:
    if high > 99 * low:
        steps = [1]
    elif high > 4 * low:
        steps = [1, 2, 5]
    else:
        steps = list(range(1, 10))
    axis.set_major_locator(ticker.LogLocator(subs=tuple(steps), numticks=7))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(_MinorTicksInView(subs="auto"))
    axis.set_minor_formatter(ticker.NullFormatter())


class _MinorTicksInView(ticker.LogLocator):
    """matplotlib also makes those of a further decade at each end, and a tick is costly to make."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        values = np.asarray(super().tick_values(vmin, vmax))
        low, high = sorted((vmin, vmax))
        return values[(0.999 * low <= values) & (values <= 1.001 * high)]


def whole_numbers(axes: Axes) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
