"""Draw learned routing's error less each rival's, in each place of `where-routing-helps`.

    python scripts/plot_routing.py results/where-routing-helps

It writes `differences.csv`, `.png` and `.pdf` there. Their numbers are the Δ and interval of
`capsweep table DIR baseline=RIVAL`, so it needs the study's folder with its predictions.
"""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from capsweep.errors import InputError
from capsweep.report.figures import style
from capsweep.report.figures.colours import GREY
from capsweep.study.table_settings import choice_arguments
from capsweep.tables.request import table_text
from capsweep.tables.sources import Source, load_source

LEARNED = "learned"
RIVALS = {"uniform": "uniform routing", "CNN": "pooled CNN"}
_ROW_GAP = 0.3  # between the rivals of one place


class Difference(NamedTuple):
    """In points of error. Unless it is `paired` on the test images, its interval is Welch's."""

    place: str
    rival: str
    metric: str
    difference: float
    low: float
    high: float
    paired: bool


def differences(source: Source, rival: str) -> list[Difference]:
    choices = choice_arguments([f"baseline={rival}", "spread=bootstrap"])
    found = []
    for row in json.loads(table_text([source], "json", choices)):
        place, _, model = row["config"].partition(": ")
        if model != LEARNED:
            continue
        metric = "test_error" if row.get("novel_error_mean") is None else "novel_error"
        numbers = [row.get(f"{metric}_{kind}") for kind in ("diff", "diff_low", "diff_high")]
        if None in numbers:
            raise InputError(f"{place} has too few tested seeds of {LEARNED} and {rival}")
        gap, low, high = numbers
        paired = source.bootstrap.draws(row["config"], metric) is not None
        found.append(Difference(place, rival, metric, gap, low, high, paired))
    return found


def draw(found: list[Difference]) -> Figure:
    figure, (axes,) = style.panels(1, height=2.8)
    labels = {}
    for one in found:
        labels[one.place] = one.place if one.paired else f"{one.place}\n(over seeds alone)"
    places = list(labels)
    for index, (rival, name) in enumerate(RIVALS.items()):
        ones = [one for one in found if one.rival == rival]
        heights = [places.index(one.place) + _ROW_GAP * (index - 0.5) for one in ones]
        marks = style.line_style(index)
        marks["linestyle"] = "none"
        lows = [one.low for one in ones]
        highs = [one.high for one in ones]
        axes.hlines(heights, lows, highs, color=marks["color"])
        axes.plot([one.difference for one in ones], heights, label=f"against {name}", **marks)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_yticks(range(len(places)), labels.values())
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    axes.set_xlabel(
        "Learned routing's error less the rival's (points, 95% interval)\n"
        "Left of zero, learned routing is better"
    )
    style.legend(figure)
    return figure


def write_differences(folder: Path) -> None:
    source = load_source(folder)
    if source.folder is None:
        raise InputError(f"{folder} has no predictions; give the folder that the study ran in")
    found = []
    for rival in RIVALS:
        found += differences(source, rival)
    with (folder / "differences.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Difference._fields, *found])
    with style.styled():
        files = style.Plot("differences", "", "", draw(found)).files()
    for suffix, content in files.items():
        (folder / f"differences.{suffix}").write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        write_differences(folder)
    except InputError as error:
        sys.exit(f"error: {error}")
    print((folder / "differences.csv").read_text(encoding="utf-8"), end="")


if __name__ == "__main__":
    main()
