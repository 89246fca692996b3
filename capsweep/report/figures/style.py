"""What the figures share: Okabe and Ito's colours, each with a marker and a dash of its own."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#E69F00", "#56B4E9", "#CC79A7")
GREY = "#8C8C8C"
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
_WIDTH = 7.0  # inches, a page's text
_SETTINGS = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 8.5,
    "axes.titlesize": 9,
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
    "savefig.dpi": 170,
}


@dataclass(frozen=True)
class Plot:
    """`name` is safe in a file name."""

    name: str
    title: str
    caption: str
    figure: Figure

    def files(self) -> dict[str, bytes]:
        """By format. Without a date, the same figure gives the same bytes."""
        self.figure.savefig(png := io.BytesIO(), format="png")
        self.figure.set_layout_engine("none")  # it is laid out now
        self.figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return {"png": png.getvalue(), "pdf": pdf.getvalue()}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside this, which sets a user's matplotlibrc aside."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def panels(
    count: int, most: int = 3, height: float = 2.6, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """In rows of up to `most`."""
    rows = math.ceil(count / most)
    columns = math.ceil(count / rows)
    figure = Figure(
        (_WIDTH if count > 1 else 0.7 * _WIDTH, rows * height + 0.3), layout="constrained"
    )
    every = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in every[count:]:
        spare.remove()
    for axes in every[:count]:
        axes.tick_params(labelbottom=True)
    return figure, every[:count]


def look(index: int) -> dict[str, Any]:
    """Series differ in shape as well as in colour."""
    index %= len(COLOURS)
    return {"color": COLOURS[index], "marker": _MARKERS[index], "linestyle": _DASHES[index]}


def short(text: str, width: int = 34, lines: int = 2) -> str:
    plain = "".join(char if char.isprintable() else " " for char in text)
    return "\n".join(textwrap.wrap(plain, width, max_lines=lines, placeholder="…")) or " "


def band(axes: Axes, seeds: Mapping[float, Sequence[float]], index: int, label: str) -> None:
    """At each x, the seeds' mean as a line and their range as a band."""
    xs = sorted(seeds)
    means, lows, highs = np.array([(fmean(seeds[x]), min(seeds[x]), max(seeds[x])) for x in xs]).T
    style = look(index)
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


def legend(figure: Figure) -> None:
    """One under all the panels, which makes room for itself."""
    lines = (a for axes in figure.axes for a in (*axes.lines, *axes.collections, *axes.patches))
    named = {str(a.get_label()): a for a in lines if not str(a.get_label()).startswith("_child")}
    named.pop("_nolegend_", None)
    if named:
        longest = max(len(line) for label in named for line in label.split("\n"))
        columns = min(len(named), max(1, int(figure.get_figwidth() / (0.65 + 0.07 * longest))))
        height = 1 + any("\n" in label for label in named)
        figure.set_figheight(
            figure.get_figheight() + 0.18 * height * math.ceil(len(named) / columns)
        )
        figure.legend(named.values(), named, loc="outside lower center", ncols=columns)


def logarithmic(axes: Axes, which: str, always: bool = False) -> None:
    """Where the values drawn are positive and span more than a factor of ten."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    if not 0 < low < high < math.inf or not (always or high > 10 * low):
        return
    axes.set(**{f"{which}scale": "log"})
    steps = (1,) if high > 100 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
    axis.set_major_locator(ticker.LogLocator(subs=tuple(steps), numticks=7))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def whole_numbers(axes: Axes) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
