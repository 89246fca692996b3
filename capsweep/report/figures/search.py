"""Figures of a search. All of them are from validation."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes

from capsweep.formatting import count, format_value
from capsweep.metrics import HIGHER, MAIN, heading
from capsweep.report.figures import style
from capsweep.report.figures.inputs import Material
from capsweep.report.figures.style import COLOURS, GREY, Plot
from capsweep.report.figures.trials import FEWEST_FOR_IMPORTANCES, Search, Trial
from capsweep.tables import cells
from capsweep.tables.selection import natural

_PRUNED_TRIAL = {"marker": "x", "s": 20, "color": GREY, "label": "pruned"}
_FINISHED = {"s": 20, "color": COLOURS[0], "label": "finished"}
_WINNER = {"marker": "*", "s": 150, "color": COLOURS[1], "zorder": 3, "label": "winner"}
_FAILED: dict[str, Any] = {"marker": "^", "s": 30, "color": COLOURS[6], "label": "failed"}


def best_so_far(material: Material) -> Iterator[Plot]:
    for ending, name, search in _searches(material):
        figure, (axes,) = style.panels(1)
        _scatter(axes, search.trials, lambda trial: trial.number, lambda trial: trial.value)
        _above(axes, [trial.number for trial in search.failed])
        if finished := [trial for trial in search.trials if trial.finished]:
            better = max if search.direction == HIGHER else min
            best = list(itertools.accumulate((trial.value for trial in finished), better))
            last = max(trial.number for trial in (*search.trials, *search.failed))
            numbers = [*(trial.number for trial in finished), last]
            axes.step(numbers, [*best, best[-1]], where="post", color="black", label="best so far")
        axes.set(xlabel="Trial", ylabel=search.heading)
        style.whole_numbers(axes)
        style.logarithmic(axes, "y")
        style.legend(figure)
        caption = "Each trial's objective, in the order of the search."
        if finished:
            caption += " The line is the best finished trial so far."
            if any(trial.won and trial.value != best[-1] for trial in finished):
                caption += " The winner is another, chosen on further seeds or objectives."
        caption += _unfinished(search.trials, search.failed)
        yield Plot(f"search-best{ending}", f"Best so far{name}", caption, figure)


def settings(material: Material) -> Iterator[Plot]:
    for ending, name, search in _searches(material):
        figure, every = style.panels(len(search.space), height=2.2, sharey=True)
        for axes, key in zip(every, search.space, strict=True):
            place = _placing(axes, "x", search, key)
            _scatter(axes, _having(search.trials, key), place, lambda trial: trial.value)
            _above(axes, [place(trial) for trial in _having(search.failed, key)])
            axes.set(xlabel=key)
            _span(axes, "x", search, key)
        low = min((trial.value for trial in search.trials), default=0)
        if low > 0 and max(trial.value for trial in search.trials) > 10 * low:
            style.logarithmic(every[0], "y", always=True)
        figure.supylabel(search.heading)
        style.legend(figure)
        caption = "Each trial's objective against its settings, over the ranges that were searched."
        caption += _unfinished(search.trials, search.failed)
        yield Plot(
            f"search-settings{ending}", f"Each setting against the objective{name}", caption, figure
        )


def importances(material: Material) -> Iterator[Plot]:
    for ending, name, search in _searches(material):
        trials = len(search.trials) + len(search.failed)
        if len(search.space) < 2 or trials < FEWEST_FOR_IMPORTANCES or not search.trials:
            continue
        shares = dict(reversed(search.importances().items()))
        figure, (axes,) = style.panels(1, height=0.5 + 0.28 * len(shares))
        axes.barh(list(shares), list(shares.values()), color=COLOURS[0], label="_nolegend_")
        axes.set(xlabel="Share of the importance", ylabel="Setting")
        last = ["Pruned"] * any(not trial.finished for trial in search.trials)
        last += ["failed"] * bool(search.failed)
        caption = (
            f"Optuna's PED-ANOVA over {count(trials, 'trial')}: how much the best 30% differ from "
            "all of them in each setting. With tens of trials this is a rough guide."
        ) + f" {' and '.join(last).capitalize()} trials rank last." * bool(last)
        yield Plot(f"search-importances{ending}", f"Importances{name}", caption, figure)


def concentration_and_beta(material: Material) -> Iterator[Plot]:
    keys = ("model.concentration", "train.beta")
    for ending, name, search in _searches(material):
        trials, failed = _having(search.trials, *keys), _having(search.failed, *keys)
        if not trials and not failed:
            continue
        figure, (axes,) = style.panels(1, height=3.2)
        x, y = (_placing(axes, which, search, key) for which, key in zip("xy", keys, strict=True))
        _scatter(axes, [trial for trial in trials if not trial.finished], x, y)
        if failed:
            axes.scatter([*map(x, failed)], [*map(y, failed)], **_FAILED)
        if done := [trial for trial in trials if trial.finished]:
            colours = "viridis" if search.direction == HIGHER else "viridis_r"
            dots = axes.scatter(
                [*map(x, done)],
                [*map(y, done)],
                60,
                [trial.value for trial in done],
                cmap=colours,
                edgecolors="black",
                linewidths=0.5,
                label="finished",
            )
            figure.colorbar(dots, label=search.heading)
        for trial in (trial for trial in done if trial.won):
            axes.scatter(x(trial), y(trial), 260, "none", edgecolors=COLOURS[1], label="winner")
        axes.set(xlabel="Concentration of the prior", ylabel="β")
        for which, key in zip("xy", keys, strict=True):
            _span(axes, which, search, key)
        style.legend(figure)
        caption = "Each trial at its concentration and β."
        caption += " A finished trial's colour is its objective; brighter is better." * bool(done)
        caption += " A failed trial has no objective, and is a triangle." * bool(failed)
        caption += " Other settings vary too." * (len(search.space) > 2)
        yield Plot(
            f"search-concentration-beta{ending}", f"Concentration against β{name}", caption, figure
        )


def front(material: Material) -> Iterator[Plot]:
    for ending, name, search in _searches(material):
        trials = [trial for trial in search.trials if trial.params]
        failed = [trial for trial in search.failed if trial.params]
        if len({trial.params for trial in (*trials, *failed)}) < 2:
            continue
        figure, (axes,) = style.panels(1)
        _scatter(axes, trials, lambda trial: trial.params, lambda trial: trial.error)
        _above(axes, [trial.params for trial in failed])
        if best := unbeaten([(t.params or 0, t.error) for t in trials if t.finished]):
            axes.step(*zip(*best, strict=True), where="post", color="black", label="front")
        axes.set(xlabel="Parameters", ylabel=heading(MAIN))
        for which in "xy":
            style.logarithmic(axes, which)
        axes.xaxis.set_major_formatter(lambda value, _: cells.size(value))
        style.legend(figure)
        caption = "Each trial's validation error against its size."
        caption += " The front joins the finished trials that no smaller one beats." * bool(best)
        caption += _unfinished(trials, failed)
        if unsized := len(search.failed) - len(failed):
            caption += f" It leaves out {count(unsized, 'failed trial')} of unknown size."
        yield Plot(f"search-front{ending}", f"Error against size{name}", caption, figure)


def unbeaten(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The Pareto front, where less is better on both axes."""
    kept: list[tuple[float, float]] = []
    for point in sorted(points):
        if not kept or point[1] < kept[-1][1]:
            kept.append(point)
    return kept


def _searches(material: Material) -> Iterator[tuple[str, str, Search]]:
    """With endings for a figure's file name and title."""
    several = len(material.source.variants) > 1
    for row in material.rows:
        if search := Search.of(material.source, row.name):
            yield f"-{row.slug}" * several, f": {row.label}" * several, search


def _scatter(
    axes: Axes, trials: Sequence[Trial], x: Callable[[Trial], Any], y: Callable[[Trial], Any]
) -> None:
    kinds: list[tuple[list[Trial], dict[str, Any]]] = [
        ([t for t in trials if not t.finished], _PRUNED_TRIAL),
        ([t for t in trials if t.finished], _FINISHED),
        ([t for t in trials if t.won], _WINNER),
    ]
    for some, look in kinds:
        if some:
            axes.scatter([*map(x, some)], [*map(y, some)], **look)


def _above(axes: Axes, places: Sequence[Any]) -> None:
    """Failed trials, over the top of the panel."""
    if places:
        if not axes.collections:
            axes.set_yticks([])
        heights, transform = [1.04] * len(places), axes.get_xaxis_transform()
        axes.scatter(places, heights, transform=transform, clip_on=False, **_FAILED)
        axes.update_datalim([(place, 1) for place in places], updatey=False)
        axes.autoscale_view()


def _having(trials: Sequence[Trial], *keys: str) -> list[Trial]:
    return [trial for trial in trials if all(trial.settings.get(key) is not None for key in keys)]


def _unfinished(trials: Sequence[Trial], failed: Sequence[Trial]) -> str:
    """The caption's sentences on those kinds of trial that are drawn."""
    pruned = any(not trial.finished for trial in trials)
    text = " A pruned trial is shown as it stood when it was stopped." * pruned
    return text + " A failed trial has no value, and is marked above the top." * bool(failed)


def _placing(axes: Axes, which: str, search: Search, key: str) -> Callable[[Trial], Any]:
    """Listed values are evenly spaced."""
    if not (listed := search.space[key].get("values")):
        return lambda trial: trial.settings[key]
    listed = sorted(listed, key=natural)
    names = [format_value(value, 4) for value in listed]
    axis = axes.xaxis if which == "x" else axes.yaxis
    crowded = which == "x" and len("  ".join(names)) > 26
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
    axis.set_ticks(range(len(names)), [style.short(name, 20, 1) for name in names], **slanted)

    def place(trial: Trial) -> int:
        value = trial.settings[key]
        return next(
            n
            for n, one in enumerate(listed)
            if one == value or format_value(one) == format_value(value)
        )

    return place


def _span(axes: Axes, which: str, search: Search, key: str) -> None:
    domain = search.space[key]
    ends = (
        (-0.4, len(domain["values"]) - 0.6)
        if "values" in domain
        else (domain["low"], domain["high"])
    )
    axes.update_datalim([(end, end) for end in ends], updatex=which == "x", updatey=which == "y")
    if search.is_logarithmic(key):
        style.logarithmic(axes, which, always=True)
    axes.autoscale_view()
