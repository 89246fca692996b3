"""Figures of a search. All of them are from validation."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from capsweep.formatting import count, format_value, listed
from capsweep.metrics import HIGHER, LOWER, MAIN, heading
from capsweep.planning.ranking import as_cost
from capsweep.report.figures import marks, style
from capsweep.report.figures.colours import COLOURS, GREY
from capsweep.report.figures.inputs import ReportInputs
from capsweep.report.figures.style import Plot
from capsweep.report.figures.trials import PlottedTrial, SearchHistory
from capsweep.report.wording import metric_in_words, setting_heading, setting_in_words
from capsweep.search.estimates import Effect, Estimates
from capsweep.study.search_settings import KNOWN_AT_THE_END
from capsweep.study.space import Choices
from capsweep.tables import cells

_PRIOR = ("model.concentration", "train.beta")
_OUTLINED = {"edgecolors": "white", "linewidths": 0.6, "clip_on": False}


def best_so_far(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        figure, (axes,) = style.panels(1)
        finished = _finished(search.trials)
        stopped = _stopped(search.trials)
        kinds = [(stopped, marks.STOPPED), (finished, marks.FINISHED)]
        for trials, look in [*kinds, (_picks(search.trials), marks.PICK)]:
            marks.scatter(axes, [(trial.number, trial.value) for trial in trials], look)
        marks.above(axes, [trial.number for trial in search.failed], marks.FAILED)
        caption = "Each trial (one choice of settings), in the order in which it was tried."
        if finished:
            better = max if search.direction == HIGHER else min
            numbers = [trial.number for trial in finished]
            values = [trial.value for trial in finished]
            best = list(itertools.accumulate(values, better))
            # The line goes on to the last trial, though that may not have finished.
            numbers.append(max(trial.number for trial in search.trials + search.failed))
            best.append(best[-1])
            axes.step(numbers, best, where="post", color="black", label="best finished so far")
            if any(trial.value != best[-1] for trial in _picks(search.trials)):
                caption += " Results are noisy, so the winner need not have the best one."
        axes.set(xlabel="Trial", ylabel=search.heading)
        style.whole_numbers(axes)
        _scale_of_values(axes, [trial.value for trial in search.trials])
        style.legend(figure)
        if stopped:
            caption += " A cross is the last result of a trial that was stopped early."
        if _picks(stopped):
            caption += " The winner is one of those."
        caption += _on_those_above([], search.failed)
        yield Plot(f"search-best{ending}", f"The best result so far{whose}", caption, figure)


def settings(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        estimates = search.answer.estimates
        figure, every = style.panels(len(search.space), height=2.2, sharey=True)
        values = [trial.value for trial in _finished(search.trials)]
        for axes, (key, domain) in zip(every, search.space.items(), strict=True):
            if estimates and key not in search.answer.idle:
                effect = estimates.effect(key)
                _draw_effect(axes, estimates, key, effect)
                values += [one.value for one in effect.estimates]
            _draw_trials_along(axes, search, key)
            axes.set(xlabel=setting_heading(key) + _under(search, [key], "\n"))
            marks.span(axes, "x", domain)
        _scale_of_values(every[0], values)
        figure.supylabel(search.heading)
        style.legend(figure)
        if estimates:
            caption = (
                f"The {_measure(search)} to expect after full training as each setting varies, "
                "with its 95% interval, from a Gaussian process fitted to the trials. "
                + _on_those_held(search)
            )
        else:
            caption = "There are too few trials to estimate any setting's effect."
        if _finished(search.trials):
            caption += " A blue dot is a finished trial's result"
            caption += ", with other settings of its own." if len(search.space) > 1 else "."
        caption += _on_those_above(_stopped(search.trials), search.failed)
        title = f"The effect of each setting{whose}"
        yield Plot(f"search-settings{ending}", title, caption, figure)


def _draw_effect(axes: Axes, estimates: Estimates, key: str, effect: Effect) -> None:
    place = marks.placing(estimates.space[key])
    places = [place(value) for value in effect.values]
    if isinstance(estimates.space[key], Choices):
        marks.intervals(axes, places, effect.estimates, "black", "estimate at a value")
    else:
        values, lows, highs = zip(*effect.estimates, strict=True)
        axes.plot(places, values, color="black", label="estimate")
        axes.fill_between(places, lows, highs, color=GREY, alpha=0.25, linewidth=0)
    if key in estimates.pick:
        picked = place(estimates.pick[key])
        axes.axvline(
            picked, color=COLOURS[1], linestyle="--", zorder=1.8, label="the winner's value"
        )


def _draw_trials_along(axes: Axes, search: SearchHistory, key: str) -> None:
    place = marks.placing(search.space[key])
    trials = _having(search.trials, key)
    kinds = [(_finished(trials), marks.FINISHED | {"s": 12, "alpha": 0.6})]
    if search.answer.estimates is None:
        kinds.append((_picks(_finished(trials)), marks.PICK))
    for some, look in kinds:
        marks.scatter(axes, [(place(trial.settings[key]), trial.value) for trial in some], look)
    failed = _having(search.failed, key)
    for some, look in ((_stopped(trials), marks.STOPPED), (failed, marks.FAILED)):
        marks.above(axes, [place(trial.settings[key]) for trial in some], look)


def setting_importances(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        estimates = search.answer.estimates
        keys = [key for key in search.space if key not in search.answer.idle]
        if estimates is None or len(search.space) < 2 or not keys:
            continue
        spreads = {key: estimates.effect(key).spread for key in keys}
        keys.sort(key=lambda key: spreads[key].value)
        values, lows, highs = zip(*(spreads[key] for key in keys), strict=True)
        names = [setting_heading(key) + _under(search, [key], "\n") for key in keys]
        figure, (axes,) = style.panels(1, height=0.6 + 0.32 * len(keys))
        axes.barh(names, values, 0.6, color=COLOURS[5], label="_nolegend_")
        axes.hlines(names, lows, highs, color="black", linewidth=1)
        axes.set(xlabel=f"{search.heading}: worst value against best", ylabel="Setting")
        caption = (
            f"How much worse the {_measure(search)} is estimated to be at each setting's worst "
            "value than at its best, with a 95% interval. Where that includes zero, the search has "
            f"not shown that the setting matters. {_on_those_held(search)}"
        )
        title = f"How much each setting matters{whose}"
        yield Plot(f"search-importances{ending}", title, caption, figure)


def concentration_and_beta(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        trials = _having(search.trials, *_PRIOR)
        failed = _having(search.failed, *_PRIOR)
        if not trials and not failed:
            continue
        estimates = search.answer.estimates
        if estimates and set(_PRIOR).isdisjoint(search.answer.idle):
            figure = _estimated_map(search, estimates)
            caption = (
                f"The estimated {_measure(search)} after full training, where brighter is better, "
                "and how unsure that is. The marks are the trials. "
                + _on_those_held(search, len(_PRIOR))
            )
        else:
            figure = _measured_map(search, _finished(trials))
            caption = "Each trial at its concentration and β, with no estimate between them."
            if _finished(trials):
                caption += " A finished trial's colour is its result; brighter is better."
        if len(search.space) > len(_PRIOR):
            caption += " The trials differ in other settings too."
        if failed:
            caption += " A failed trial is a triangle."
        style.legend(figure)
        title = f"Concentration against β{whose}"
        yield Plot(f"search-concentration-beta{ending}", title, caption.strip(), figure)


def _estimated_map(search: SearchHistory, estimates: Estimates) -> Figure:
    values, lows, highs = np.array(estimates.surface(*_PRIOR)).transpose(2, 0, 1)
    layers = [
        (values, _colours(search), search.heading),
        (highs - lows, "viridis_r", "Width of the 95% interval"),
    ]
    edges = [marks.cell_edges(search.space[key]) for key in _PRIOR]
    figure, every = style.panels(len(layers), height=2.8)
    for axes, (layer, colours, label) in zip(every, layers, strict=True):
        norm = LogNorm() if 0 < 10 * layer.min() < layer.max() else None
        mesh = axes.pcolormesh(*edges, layer, cmap=colours, norm=norm, rasterized=True)
        bar = figure.colorbar(mesh, ax=axes, label=label)
        if norm:
            style.plain_logarithmic_ticks(bar.ax.yaxis, layer.min(), layer.max())
        finished = _on_the_map(search, _finished(search.trials))
        marks.scatter(axes, finished, marks.FINISHED | _OUTLINED | {"s": 30})
        _finish_the_map(axes, search, marks.PICK | _OUTLINED)
    figure.suptitle(_under(search, _PRIOR, ""), fontsize="medium")
    return figure


def _measured_map(search: SearchHistory, finished: Sequence[PlottedTrial]) -> Figure:
    figure, (axes,) = style.panels(1, height=3.2)
    if finished:
        xs, ys = zip(*_on_the_map(search, finished), strict=True)
        values = [trial.value for trial in finished]
        look: dict[str, Any] = {"edgecolors": "black", "linewidths": 0.5, "label": "finished"}
        dots = axes.scatter(xs, ys, 60, values, cmap=_colours(search), **look)
        figure.colorbar(dots, label=search.heading)
    ring = {"s": 260, "c": "none", "edgecolors": COLOURS[1], "label": "winner"}
    _finish_the_map(axes, search, ring)
    return figure


def _finish_the_map(axes: Axes, search: SearchHistory, pick: dict[str, Any]) -> None:
    stopped = marks.STOPPED | {"marker": "X", "s": 30} | _OUTLINED
    marks.scatter(axes, _on_the_map(search, _stopped(search.trials)), stopped)
    marks.scatter(axes, _on_the_map(search, search.failed), marks.FAILED | _OUTLINED)
    marks.scatter(axes, _on_the_map(search, _picks(search.trials)), pick)
    axes.set(xlabel="Concentration of the prior", ylabel="β")
    for which, key in zip("xy", _PRIOR, strict=True):
        marks.span(axes, which, search.space[key])


def _on_the_map(search: SearchHistory, trials: Sequence[PlottedTrial]) -> list[tuple[float, float]]:
    across, up = _PRIOR
    x = marks.placing(search.space[across])
    y = marks.placing(search.space[up])
    return [(x(one.settings[across]), y(one.settings[up])) for one in _having(trials, *_PRIOR)]


def _colours(search: SearchHistory) -> str:
    return "viridis" if search.direction == HIGHER else "viridis_r"


def front(inputs: ReportInputs) -> Iterator[Plot]:
    for ending, whose, search in _searches(inputs):
        trials = [trial for trial in search.trials if trial.params]
        failed = [trial for trial in search.failed if trial.params]
        if len({trial.params for trial in (*trials, *failed)}) < 2:
            continue
        estimates = None if search.objective in KNOWN_AT_THE_END else search.answer.estimates
        figure, (axes,) = style.panels(1)
        finals = {}  # by trial. The model knows only the objective, which then stands for the error
        for trial in _finished(trials):
            finals[trial.number] = trial.value if estimates else trial.error
        stopped = _stopped(trials)
        caption = "Each trial's final result against its size."
        if estimates and stopped:
            found = estimates.at([estimates.tried[trial.number] for trial in stopped])
            sizes = [trial.params for trial in stopped]
            marks.intervals(axes, sizes, found, GREY, "stopped early: estimate")
            finals |= {trial.number: one.value for trial, one in zip(stopped, found, strict=True)}
            caption += (
                " For a trial that stopped early, it is an estimate, with its 95% "
                f"interval. {search.answer.caveat}"
            ).rstrip()
        shown = [trial for trial in trials if trial.number in finals]
        for some, look in ((_finished(shown), marks.FINISHED), (_picks(shown), marks.PICK)):
            marks.scatter(axes, [(trial.params, finals[trial.number]) for trial in some], look)
        unestimated = [] if estimates else stopped
        marks.above(axes, [trial.params for trial in unestimated], marks.STOPPED)
        marks.above(axes, [trial.params for trial in failed], marks.FAILED)
        if shown:
            points = [(trial.params or 0, finals[trial.number]) for trial in shown]
            best = unbeaten(points, search.direction if estimates else LOWER)
            axes.step(
                *zip(*best, strict=True), where="post", color="black", label="best at its size"
            )
            caption += " The line joins those that no smaller model beats."
        axes.set(xlabel="Parameters", ylabel=search.heading if estimates else heading(MAIN))
        style.logarithmic(axes, "x")
        _scale_of_values(axes, list(finals.values()))
        axes.xaxis.set_major_formatter(lambda value, _: cells.size(value))
        style.legend(figure)
        caption += _on_those_above(unestimated, failed)
        unsized = len(search.failed) - len(failed)
        if unsized:
            caption += f" It leaves out {count(unsized, 'failed trial')} of unknown size."
        what = "Result" if estimates and search.objective != MAIN else "Error"
        yield Plot(f"search-front{ending}", f"{what} against size{whose}", caption, figure)


def unbeaten(
    points: Sequence[tuple[float, float]], direction: int = LOWER
) -> list[tuple[float, float]]:
    """The Pareto front, where a smaller x is better, and y is better in that `direction`."""
    kept: list[tuple[float, float]] = []
    for x, y in sorted(points, key=lambda point: (point[0], as_cost(direction, point[1]))):
        if not kept or as_cost(direction, y) < as_cost(direction, kept[-1][1]):
            kept.append((x, y))
    return kept


def _searches(inputs: ReportInputs) -> Iterator[tuple[str, str, SearchHistory]]:
    """Each row's search, after the endings for its figure's name and title."""
    for row in inputs.rows:
        search = inputs.search(row.variants[0])
        if search:
            ending, whose = inputs.endings(row)
            if row.folds:  # the others' would take as many times as long to draw
                whose += f" (the first of {len(row.folds)} folds)"
            yield ending, whose, search


def _measure(search: SearchHistory) -> str:
    return metric_in_words(search.objective)


def _finished(trials: Sequence[PlottedTrial]) -> list[PlottedTrial]:
    return [trial for trial in trials if trial.finished]


def _stopped(trials: Sequence[PlottedTrial]) -> list[PlottedTrial]:
    """Those that were pruned, or paused and never finished."""
    return [trial for trial in trials if not trial.finished]


def _picks(trials: Sequence[PlottedTrial]) -> list[PlottedTrial]:
    return [trial for trial in trials if trial.won]


def _having(trials: Sequence[PlottedTrial], *keys: str) -> list[PlottedTrial]:
    """The trials in which all of these settings had an effect."""
    return [trial for trial in trials if set(keys) <= trial.settings.keys()]


def _scale_of_values(axes: Axes, values: Sequence[float]) -> None:
    """The values decide it, and not their intervals, which may reach down to zero."""
    if not values:
        axes.set_yticks([])
    elif 0 < 10 * min(values) < max(values):
        bottom = min(values) / 2
        top = 1.2 * max(other.dataLim.y1 for other in axes.figure.axes)
        axes.set(yscale="log", ylim=(bottom, top))
        style.plain_logarithmic_ticks(axes.yaxis, bottom, top)


def _under(search: SearchHistory, keys: Sequence[str], before: str) -> str:
    """As in "with train.optimizer=sgd", if the estimates of these settings must leave the pick."""
    estimates = search.answer.estimates
    moved = estimates.moved_for(keys) if estimates else {}
    if not moved:
        return ""
    values = " ".join(f"{key}={format_value(value, 4)}" for key, value in moved.items())
    return before + style.short(f"with {values}")


def _on_those_held(search: SearchHistory, varied: int = 1) -> str:
    """The caption's sentences on where the estimates are taken."""
    answer = search.answer
    sentences = []
    if len(search.space) > varied:
        sentences.append("The other settings are held at the winner's.")
    if answer.estimates and answer.estimates.lacks_some_settings and varied == 1:
        sentences.append("Any that the winner lacks is as in the best trial that has it.")
    if answer.idle:
        idle = [setting_in_words(key) for key in answer.idle]
        sentences.append(f"In the winner, there is no effect of {listed(idle)}.")
    return " ".join([*sentences, answer.caveat]).strip()


def _on_those_above(stopped: Sequence[PlottedTrial], failed: Sequence[PlottedTrial]) -> str:
    """The caption's sentences on trials that are marked above the top, if any are."""
    text = ""
    if stopped:
        text += " A trial that stopped early has no final result, and is a cross above the plot."
    if failed:
        text += " A failed trial has no result, and is a triangle above the plot."
    return text
