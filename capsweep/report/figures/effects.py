"""Rows against a setting that tells them apart: the prior, β, or rotation."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from matplotlib.figure import Figure

from capsweep.formatting import format_value
from capsweep.metrics import MAIN, heading
from capsweep.report.figures import style
from capsweep.report.figures.colours import COLOURS, GREY
from capsweep.report.figures.curves import with_a_bound
from capsweep.report.figures.inputs import (
    ReportInputs,
    ReportRow,
    as_accuracies,
    batches,
    most_seeds,
    pages,
)
from capsweep.report.figures.style import Plot
from capsweep.sample import Sample
from capsweep.study.table_settings import without_axes
from capsweep.tables.frames import keys_of
from capsweep.tables.runs import varied_settings
from capsweep.tables.selection import is_number

_PRIOR = {"model.concentration": "Concentration of the prior", "train.beta": "β"}
_BOUND = {"elbo": "ELBO (nats an image)", "kl": "KL from the prior (nats)"}
_RANGE: dict[str, Any] = {"color": GREY, "alpha": 0.15, "linewidth": 0, "label": "_nolegend_"}
_ROTATION = "Largest rotation (degrees)"
Series = dict[str, list[ReportRow]]  # the rows that each line joins, by its label


def error_against_prior(inputs: ReportInputs) -> Iterator[Plot]:
    learned = [one for one in inputs.variants if not _is_uniform(one)]
    for key, x_label in _PRIOR.items():
        for ending, series in _pages(_along(learned, key)):
            rows = _rows_in(series)
            errors = _shared_errors(rows)
            if not errors:
                continue
            control = _control(inputs.variants, rows)
            figure, every = style.panels(len(errors))
            for axes, error in zip(every, errors, strict=True):
                for index, (label, line) in enumerate(series.items()):
                    style.band(axes, _seeds(line, key, error), index, label)
                uniform = control.scores(error) if control else []
                if uniform:
                    axes.axhline(Sample.of(uniform).mean, color=GREY, label="uniform routing")
                    axes.axhspan(min(uniform), max(uniform), **_RANGE)
                axes.set(xlabel=x_label, ylabel=heading(error))
                style.logarithmic(axes, "x")
            style.legend(figure)
            caption = (
                f"A line joins rows that differ in that setting alone. {_points(figure, rows)}"
            )
            if control:
                caption += " The grey line is the same network with uniform routing."
            name = f"error-{key.partition('.')[2]}{ending}"
            yield Plot(name, f"Error against {_in_words([key])}", caption, figure)


def _is_uniform(variant: ReportRow) -> bool:
    return variant.settings.get("model.prior") == "uniform"


def _shared_errors(variants: Sequence[ReportRow]) -> list[str]:
    """The test errors that every run has, or else the validation error."""
    shared = {"test_error", "novel_error", MAIN}
    for variant in variants:
        for run in variant.runs:
            shared &= run.metrics().keys()
    tested: list[str] = [error for error in ("test_error", "novel_error") if error in shared]
    return tested or list(shared)


def _control(variants: Sequence[ReportRow], rows: Sequence[ReportRow]) -> ReportRow | None:
    """A uniform row that is like all of `rows` in everything but the prior."""

    def rest(variant: ReportRow) -> dict[str, Any]:
        return {k: v for k, v in variant.settings.items() if k not in (*_PRIOR, "model.prior")}

    for variant in variants:
        if _is_uniform(variant) and all(rest(variant) == rest(row) for row in rows):
            return variant
    return None


def bound_against_prior(inputs: ReportInputs) -> Iterator[Plot]:
    yield from _bound_in_rows(inputs)
    yield from _bound_in_searches(inputs)


def _bound_in_rows(inputs: ReportInputs) -> Iterator[Plot]:
    found = {}
    rows = []
    for key in _PRIOR:
        series = _along(with_a_bound(inputs), key)
        if series:
            found[key] = series
            rows += _rows_in(series)
    if not found:
        return
    labels = keys_of(found.values())
    figure, every = style.panels(2 * len(found), most=2)
    for axes, (key, metric) in zip(every, itertools.product(found, _BOUND), strict=True):
        for index, label in enumerate(labels[: len(COLOURS)]):
            if label in found[key]:
                style.band(axes, _seeds(found[key][label], key, metric), index, label)
        axes.set(xlabel=_PRIOR[key], ylabel=_BOUND[metric])
        style.logarithmic(axes, "x")
        style.logarithmic(axes, "y")
    style.legend(figure)
    caption = (
        "At the last epoch. A line joins rows that differ in that "
        f"setting alone. {_points(figure, rows)} The ELBO counts the whole KL, whatever β is."
    )
    if len(labels) > len(COLOURS):
        caption += f" Only the first {len(COLOURS)} lines are drawn."
    yield Plot("bound", _bound_title(found), caption, figure)


def _bound_title(keys: Iterable[str]) -> str:
    return f"The ELBO and the KL against {_in_words(keys)}"


def _in_words(keys: Iterable[str]) -> str:
    return " and ".join("β" if key == "train.beta" else "the concentration" for key in keys)


def _points(figure: Figure, variants: Iterable[ReportRow]) -> str:
    return style.band_caption(figure, most_seeds(variants), "A point")


def _bound_in_searches(inputs: ReportInputs) -> Iterator[Plot]:
    for row in inputs.rows:
        space = inputs.source.space(row.name)
        own = []
        for variant in row.variants:
            own += inputs.source.search_runs.get(variant, [])
        done = [run for run in own if run["status"] == "done" and run.get("elbo") and run.get("kl")]
        keys = []
        for key in _PRIOR:
            if key in space and any(is_number(run[key]) for run in done):
                keys.append(key)
        if not keys:
            continue
        figure, every = style.panels(2 * len(keys), most=2, height=2.2)
        for axes, (key, metric) in zip(every, itertools.product(keys, _BOUND), strict=True):
            some = [run for run in done if is_number(run[key])]
            axes.scatter([run[key] for run in some], [run[metric] for run in some], 20, COLOURS[0])
            axes.set(xlabel=_PRIOR[key], ylabel=_BOUND[metric])
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
        caption = (
            "A dot is a finished run of the search. The evidence lower bound (ELBO) counts the "
            "whole divergence from the prior (KL), whatever its weight β is in training."
        )
        if len(space) > 1:
            caption += " Other settings vary too."
        ending, whose = inputs.endings(row)
        yield Plot(f"bound-search{ending}", _bound_title(keys) + whose, caption, figure)


def rotation(inputs: ReportInputs) -> Iterator[Plot]:
    yield from _rotation_in_testing(inputs)
    yield from _rotation_in_training(inputs)


def _rotation_in_testing(inputs: ReportInputs) -> Iterator[Plot]:
    turned = [variant for variant in inputs.variants if len(_turned_sets(variant)) > 1]
    for ending, variants in batches(turned):
        probed = [one for one in variants if len(_turned_sets(one, "refitted_error")) > 1]
        panels = {"error": variants}
        if probed:
            panels["refitted_error"] = probed
        figure, every = style.panels(len(panels), sharey=True)
        for axes, error in zip(every, panels, strict=True):
            for variant in panels[error]:
                sets = _turned_sets(variant, error)
                errors = {angle: variant.scores(key) for angle, key in sets.items()}
                style.band(axes, as_accuracies(errors), variant.index, variant.label)
            axes.set(xlabel=f"{_ROTATION} of the test images", ylabel="Test accuracy (%)")
        style.legend(figure)
        caption = "Each test image is turned by a random angle up to the one shown. "
        if probed:
            every[0].set(title="As trained")
            every[1].set(title="Refitted probes")
            caption += "A refitted probe is fitted to training images that are turned likewise. "
        caption += _points(figure, variants)
        title = "Accuracy against rotation at test time"
        yield Plot(f"rotation-tested{ending}", title, caption, figure)


def _rotation_in_training(inputs: ReportInputs) -> Iterator[Plot]:
    scored = [variant for variant in inputs.variants if "test_error" in variant.runs[0].scores]
    for ending, series in _pages(_along(scored, "data.rotation")):
        figure, (axes,) = style.panels(1)
        for index, (label, line) in enumerate(series.items()):
            errors = _seeds(line, "data.rotation", "test_error")
            style.band(axes, as_accuracies(errors), index, label)
        axes.set(xlabel=f"{_ROTATION} in training and testing", ylabel="Test accuracy (%)")
        style.legend(figure)
        caption = "Each row was trained and tested with such rotations. "
        caption += _points(figure, _rows_in(series))
        title = "Accuracy against rotation in training"
        yield Plot(f"rotation-trained{ending}", title, caption, figure)


def _turned_sets(variant: ReportRow, error: str = "error") -> dict[float, str]:
    """By angle, the names of the errors on the study's test images when they are only turned."""
    data = variant.runs[0].config.data
    keys = {}
    for name, test in data.tests.items():
        is_changed_otherwise = test.path or test.where or test.strengths
        if test.name in (None, data.name) and not is_changed_otherwise:
            keys[test.rotation] = f"{name}_{error}"
    keys[data.rotation] = "test_error"
    return {angle: key for angle, key in keys.items() if key in variant.runs[0].scores}


def _along(variants: Sequence[ReportRow], key: str) -> Series:
    """The lines of rows that differ in `key` alone, or in it and what their searches chose."""
    groups: dict[str, list[ReportRow]] = defaultdict(list)
    for variant in variants:
        if is_number(variant.settings.get(key)) and key not in variant.runs[0].chosen:
            groups[repr(_other_settings(variant, key))].append(variant)
    lines = []
    for group in groups.values():
        if len({variant.settings[key] for variant in group}) > 1:
            lines.append(group)
    differing = []
    for name in varied_settings([_other_settings(line[0], key) for line in lines]):
        if len({repr(line[0].settings.get(name)) for line in lines}) > 1:
            differing.append(name)
    return {_line_label(line, key, differing): line for line in lines}


def _line_label(line: list[ReportRow], key: str, differing: list[str]) -> str:
    """The name that its rows share, or else the settings in which it differs from other lines."""
    names = {without_axes(variant.label, [key]) for variant in line}
    if len(names) == 1 and "" not in names:
        return names.pop()
    values = [f"{name}={format_value(line[0].settings.get(name), 3)}" for name in differing]
    return " ".join(values) or "these rows"


def _other_settings(variant: ReportRow, key: str) -> dict[str, Any]:
    """A row's settings, without `key` and those that its search chose."""
    free = {key}
    for name in variant.runs[0].chosen:
        free.add(".".join(name.split(".")[:2]))  # model.widths, for model.widths.0
    return {name: value for name, value in variant.settings.items() if name not in free}


def _pages(series: Series) -> Iterator[tuple[str, Series]]:
    """As many lines at a time as there are colours."""
    for ending, lines in pages(list(series.items()), len(COLOURS)):
        yield ending, dict(lines)


def _rows_in(series: Series) -> list[ReportRow]:
    return list(itertools.chain.from_iterable(series.values()))


def _seeds(variants: Sequence[ReportRow], key: str, metric: str) -> dict[float, list[float]]:
    """The metric in each seed, by the value of the setting `key`."""
    seeds: dict[float, list[float]] = defaultdict(list)
    for variant in variants:
        seeds[variant.settings[key]] += variant.scores(metric)
    return seeds
