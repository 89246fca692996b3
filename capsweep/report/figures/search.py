"""Figures of a search. All of them are from validation."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from capsweep.formatting import count, format_value
from capsweep.metrics import HIGHER, MAIN, heading
from capsweep.report.figures import style
from capsweep.report.figures.inputs import ReportInputs
from capsweep.report.figures.style import COLOURS, GREY, Plot
from capsweep.report.figures.trials import FEWEST_FOR_IMPORTANCES, PlottedTrial, SearchHistory
from capsweep.tables import cells
from capsweep.tables.selection import natural

_PRUNED_TRIAL = {"marker": "x", "s": 20, "color": GREY, "label": "pruned"}
_FINISHED = {"s": 20, "color": COLOURS[0], "label": "finished"}
_WINNER = {"marker": "*", "s": 150, "color": COLOURS[1], "zorder": 3, "label": "winner"}
_FAILED: dict[str, Any] = {"marker": "^", "s": 30, "color": COLOURS[6], "label": "failed"}


def best_so_far(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        figure, (axes,) = style.panels(1)
        _scatter(axes, search.trials, lambda trial: trial.number, lambda trial: trial.value)
        _above(axes, [trial.number for trial in search.failed])
        finished = _finished(search.trials)
        if finished:
            better = max if search.direction == HIGHER else min
            numbers = [trial.number for trial in finished]
            values = [trial.value for trial in finished]
            best = list(itertools.accumulate(values, better))
            # The line goes on to the last trial, though that may not have finished.
            numbers.append(max(trial.number for trial in search.trials + search.failed))
            best.append(best[-1])
            axes.step(numbers, best, where="post", color="black", label="best so far")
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
        yield Plot(f"search-best{ending}", f"Best so far{whose}", caption, figure)


def settings(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        figure, every = style.panels(len(search.space), height=2.2, sharey=True)
        for axes, key in zip(every, search.space, strict=True):
            place = _placing(axes, "x", search, key)
            _scatter(axes, _having(search.trials, key), place, lambda trial: trial.value)
            _above(axes, [place(trial) for trial in _having(search.failed, key)])
            axes.set(xlabel=key)
            _span(axes, "x", search, key)
        values = [trial.value for trial in search.trials]
        if values and 0 < 10 * min(values) < max(values):
            style.logarithmic(every[0], "y", always=True)
        figure.supylabel(search.heading)
        style.legend(figure)
        caption = "Each trial's objective against its settings, over the ranges that were searched."
        caption += _unfinished(search.trials, search.failed)
        yield Plot(
            f"search-settings{ending}",
            f"Each setting against the objective{whose}",
            caption,
            figure,
        )


def setting_importances(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        trials = len(search.trials) + len(search.failed)
        if len(search.space) < 2 or trials < FEWEST_FOR_IMPORTANCES or not search.trials:
            continue
        shares = dict(reversed(search.importances().items()))
        figure, (axes,) = style.panels(1, height=0.5 + 0.28 * len(shares))
        axes.barh(list(shares), list(shares.values()), color=COLOURS[0], label="_nolegend_")
        axes.set(xlabel="Share of the importance", ylabel="Setting")
        caption = (
            f"Optuna's PED-ANOVA over {count(trials, 'trial')}: how much the best 30% differ from "
            "all of them in each setting. With tens of trials this is a rough guide."
        )
        last = []
        if _pruned(search.trials):
            last.append("pruned")
        if search.failed:
            last.append("failed")
        if last:
            caption += f" {' and '.join(last).capitalize()} trials rank last."
        yield Plot(f"search-importances{ending}", f"Importances{whose}", caption, figure)


def concentration_and_beta(inputs: ReportInputs) -> Iterator[Plot]:
    x_key = "model.concentration"
    y_key = "train.beta"
    for ending, whose, search in _searches(inputs):
        trials = _having(search.trials, x_key, y_key)
        failed = _having(search.failed, x_key, y_key)
        if not trials and not failed:
            continue
        figure, (axes,) = style.panels(1, height=3.2)
        x = _placing(axes, "x", search, x_key)
        y = _placing(axes, "y", search, y_key)
        _scatter(axes, _pruned(trials), x, y)
        if failed:
            axes.scatter([*map(x, failed)], [*map(y, failed)], **_FAILED)
        done = _finished(trials)
        if done:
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
        for trial in _winners(done):
            axes.scatter(x(trial), y(trial), 260, "none", edgecolors=COLOURS[1], label="winner")
        axes.set(xlabel="Concentration of the prior", ylabel="β")
        _span(axes, "x", search, x_key)
        _span(axes, "y", search, y_key)
        style.legend(figure)
        caption = "Each trial at its concentration and β."
        if done:
            caption += " A finished trial's colour is its objective; brighter is better."
        if failed:
            caption += " A failed trial has no objective, and is a triangle."
        if len(search.space) > 2:
            caption += " Other settings vary too."
        yield Plot(
            f"search-concentration-beta{ending}", f"Concentration against β{whose}", caption, figure
        )


def front(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        trials = [trial for trial in search.trials if trial.params]
        failed = [trial for trial in search.failed if trial.params]
        if len({trial.params for trial in (*trials, *failed)}) < 2:
            continue
        figure, (axes,) = style.panels(1)
        _scatter(axes, trials, lambda trial: trial.params, lambda trial: trial.error)
        _above(axes, [trial.params for trial in failed])
        best = unbeaten([(trial.params or 0, trial.error) for trial in _finished(trials)])
        if best:
            axes.step(*zip(*best, strict=True), where="post", color="black", label="front")
        axes.set(xlabel="Parameters", ylabel=heading(MAIN))
        for which in "xy":
            style.logarithmic(axes, which)
        axes.xaxis.set_major_formatter(lambda value, _: cells.size(value))
        style.legend(figure)
        caption = "Each trial's validation error against its size."
        if best:
            caption += " The front joins the finished trials that no smaller one beats."
        caption += _unfinished(trials, failed)
        unsized = len(search.failed) - len(failed)
        if unsized:
            caption += f" It leaves out {count(unsized, 'failed trial')} of unknown size."
        yield Plot(f"search-front{ending}", f"Error against size{whose}", caption, figure)


def unbeaten(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The Pareto front, where less is better on both axes."""
    kept: list[tuple[float, float]] = []
    for point in sorted(points):
        if not kept or point[1] < kept[-1][1]:
            kept.append(point)
    return kept


def _searches(inputs: ReportInputs) -> Iterator[tuple[str, str, SearchHistory]]:
    """Each row's search, after the endings for its figure's name and title."""
    for row in inputs.rows:
        search = SearchHistory.of(inputs.source, row.name)
        if search:
            ending, whose = inputs.endings(row)
            yield ending, whose, search


def _finished(trials: Sequence[PlottedTrial]) -> list[PlottedTrial]:
    return [trial for trial in trials if trial.finished]


def _pruned(trials: Sequence[PlottedTrial]) -> list[PlottedTrial]:
    return [trial for trial in trials if not trial.finished]


def _winners(trials: Sequence[PlottedTrial]) -> list[PlottedTrial]:
    return [trial for trial in trials if trial.won]


def _scatter(
    axes: Axes,
    trials: Sequence[PlottedTrial],
    x: Callable[[PlottedTrial], Any],
    y: Callable[[PlottedTrial], Any],
) -> None:
    kinds: list[tuple[list[PlottedTrial], dict[str, Any]]] = [
        (_pruned(trials), _PRUNED_TRIAL),
        (_finished(trials), _FINISHED),
        (_winners(trials), _WINNER),
    ]
    for some, marker in kinds:
        if some:
            axes.scatter([*map(x, some)], [*map(y, some)], **marker)


def _above(axes: Axes, places: Sequence[Any]) -> None:
    """Mark failed trials at these x, over the top of the panel."""
    if not places:
        return
    if not axes.collections:
        axes.set_yticks([])
    heights = np.full(len(places), 1.04)
    axes.scatter(places, heights, transform=axes.get_xaxis_transform(), clip_on=False, **_FAILED)
    axes.update_datalim([(place, 1) for place in places], updatey=False)
    axes.autoscale_view()


def _having(trials: Sequence[PlottedTrial], *keys: str) -> list[PlottedTrial]:
    """The trials in which all of these settings had an effect."""
    return [trial for trial in trials if None not in map(trial.settings.get, keys)]


def _unfinished(trials: Sequence[PlottedTrial], failed: Sequence[PlottedTrial]) -> str:
    """The caption's sentences on pruned and failed trials, if any are drawn."""
    text = ""
    if _pruned(trials):
        text += " A pruned trial is shown as it stood when it was stopped."
    if failed:
        text += " A failed trial has no value, and is marked above the top."
    return text


def _placing(
    axes: Axes, which: str, search: SearchHistory, key: str
) -> Callable[[PlottedTrial], Any]:
    """A function that gives a trial's place on a setting's axis. Listed values get even ticks."""
    listed = search.space[key].get("values")
    if not listed:
        return lambda trial: trial.settings[key]
    listed = sorted(listed, key=natural)
    names = [format_value(value, 4) for value in listed]
    axis = axes.xaxis if which == "x" else axes.yaxis
    is_tight = which == "x" and len("  ".join(names)) > 26
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_tight else {}
    axis.set_ticks(range(len(names)), [style.short(name, 20, 1) for name in names], **slanted)

    def place(trial: PlottedTrial) -> int:
        value = trial.settings[key]
        for index, one in enumerate(listed):
            if one == value or format_value(one) == format_value(value):
                return index
        raise ValueError(f"trial {trial.number} has {key}={value}, which is not listed")

    return place


def _span(axes: Axes, which: str, search: SearchHistory, key: str) -> None:
    """Stretch a setting's axis over the whole range that was searched."""
    domain = search.space[key]
    if "values" in domain:
        ends = (-0.4, len(domain["values"]) - 0.6)
    else:
        ends = (domain["low"], domain["high"])
    axes.update_datalim([(end, end) for end in ends], updatex=which == "x", updatey=which == "y")
    if search.is_logarithmic(key):
        style.logarithmic(axes, which, always=True)
    axes.autoscale_view()
