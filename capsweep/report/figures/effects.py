"""Rows against a setting that tells them apart: the prior, β, or rotation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from capsweep.formatting import format_value
from capsweep.metrics import MAIN, heading
from capsweep.records.record import RunRecord
from capsweep.report.figures import style
from capsweep.report.figures.curves import with_a_bound
from capsweep.report.figures.inputs import Material, Variant, batches, most_seeds, pages
from capsweep.report.figures.style import COLOURS, GREY, Plot
from capsweep.report.figures.trials import Search
from capsweep.study.table_settings import without_axes
from capsweep.tables.averaging import variant_of
from capsweep.tables.frames import rows_of
from capsweep.tables.runs import varied_settings

_PRIOR = {"model.concentration": "Concentration of the prior", "train.beta": "β"}
_BOUND = {"elbo": "ELBO (nats an image)", "kl": "KL from the prior (nats)"}
_RANGE: dict[str, Any] = {"color": GREY, "alpha": 0.15, "linewidth": 0, "label": "_nolegend_"}
Series = dict[str, list[Variant]]


def error_against_prior(material: Material) -> Iterator[Plot]:
    learned = [one for one in material.variants if not _is_uniform(one)]
    for key, x in _PRIOR.items():
        for ending, lines in pages(list(_along(learned, key).items()), len(COLOURS)):
            rows = [row for _, line in lines for row in line]
            if not (errors := _shared_errors(rows)):
                continue
            control = _control(material.variants, rows)
            figure, every = style.panels(len(errors))
            for axes, error in zip(every, errors, strict=True):
                for index, (name, line) in enumerate(lines):
                    style.band(axes, _seeds(line, key, error), index, name)
                if seeds := [r.metrics()[error] for r in control if error in r.metrics()]:
                    axes.axhline(fmean(seeds), color=GREY, label="uniform routing")
                    axes.axhspan(min(seeds), max(seeds), **_RANGE)
                axes.set(xlabel=x, ylabel=heading(error))
                style.logarithmic(axes, "x")
            style.legend(figure)
            caption = (
                f"A line joins rows that differ in that setting alone. {_points(figure, rows)}"
            )
            caption += " The grey line is the same network with uniform routing." * bool(control)
            name = f"error-{key.partition('.')[2]}{ending}"
            yield Plot(name, f"Error against {_in_words([key])}", caption, figure)


def _is_uniform(variant: Variant) -> bool:
    return variant.settings.get("model.prior") == "uniform"


def _shared_errors(variants: Sequence[Variant]) -> list[str]:
    """Those on the test images that every run has, or else that on validation."""
    shared = set.intersection(*(set(run.metrics()) for one in variants for run in one.runs))
    tested: list[str] = [error for error in ("test_error", "novel_error") if error in shared]
    return tested or [MAIN] * (MAIN in shared)


def _control(variants: Sequence[Variant], rows: Sequence[Variant]) -> list[RunRecord]:
    """The runs of a uniform row that is like all of `rows` in everything but the prior."""

    def rest(variant: Variant) -> dict[str, Any]:
        return {k: v for k, v in variant.settings.items() if k not in (*_PRIOR, "model.prior")}

    alike = (one for one in variants if all(rest(one) == rest(row) for row in rows))
    return next((one.runs for one in alike if _is_uniform(one)), [])


def bound_against_prior(material: Material) -> Iterator[Plot]:
    found = {key: series for key in _PRIOR if (series := _along(with_a_bound(material), key))}
    if found:
        figure, every = style.panels(2 * len(found), most=2)
        names = list(dict.fromkeys(name for series in found.values() for name in series))
        cells = ((key, metric) for key in found for metric in _BOUND)
        for axes, (key, metric) in zip(every, cells, strict=True):
            for name in (name for name in names[: len(COLOURS)] if name in found[key]):
                style.band(axes, _seeds(found[key][name], key, metric), names.index(name), name)
            axes.set(xlabel=_PRIOR[key], ylabel=_BOUND[metric])
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
        style.legend(figure)
        rows = (row for series in found.values() for line in series.values() for row in line)
        caption = (
            "After the paper's Figure 4, at the last epoch. A line joins rows that differ in that "
            f"setting alone. {_points(figure, rows)} The ELBO counts the whole KL, whatever β is."
        ) + f" Only the first {len(COLOURS)} lines are drawn." * (len(names) > len(COLOURS))
        yield Plot("bound", _bound_title(found), caption, figure)
    yield from _bound_in_searches(material)


def _bound_title(keys: Iterable[str]) -> str:
    return f"The ELBO and the KL against {_in_words(keys)}"


def _in_words(keys: Iterable[str]) -> str:
    return " and ".join("β" if key == "train.beta" else "the concentration" for key in keys)


def _points(figure: Figure, variants: Iterable[Variant]) -> str:
    return style.band_caption(figure, most_seeds(variants), "A point")


def _bound_in_searches(material: Material) -> Iterator[Plot]:
    runs, several = material.source.runs, len(material.source.variants) > 1
    for row in material.rows:
        search = Search.of(material.source, row.name)
        keys = [key for key in _PRIOR if search and key in search.space]
        own = runs[(runs.stage == "search") & (runs.config.map(variant_of) == row.name)]
        done = [r for r in rows_of(own) if r["status"] == "done" and all(map(r.get, _BOUND))]
        keys = [key for key in keys if done and all(type(run[key]) in (int, float) for run in done)]
        if not keys:
            continue
        figure, every = style.panels(2 * len(keys), most=2, height=2.2)
        for axes, (key, metric) in zip(every, ((k, m) for k in keys for m in _BOUND), strict=True):
            axes.scatter([run[key] for run in done], [run[metric] for run in done], 20, COLOURS[0])
            axes.set(xlabel=_PRIOR[key], ylabel=_BOUND[metric])
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
        caption = (
            "After the paper's Figure 4, but a dot is a finished run of the search. The ELBO "
            "counts the whole KL, whatever β is."
        ) + " Other settings vary too." * (len(material.source.space(row.name)) > 1)
        name = f"bound-search{f'-{row.slug}' * several}"
        yield Plot(name, _bound_title(keys) + f": {row.label}" * several, caption, figure)


def rotation(material: Material) -> Iterator[Plot]:
    title, x = "Accuracy against rotation", "Largest rotation (degrees)"
    turned = [variant for variant in material.variants if len(_turned_sets(variant)) > 1]
    for ending, variants in batches(turned):
        probed = [one for one in variants if len(_turned_sets(one, "refitted_error")) > 1]
        figure, every = style.panels(1 + bool(probed), sharey=True)
        shown = {"error": variants, "refitted_error": probed}
        for axes, error in zip(every, shown, strict=False):
            for variant in shown[error]:
                seeds = {
                    angle: [100 - run.scores[key] for run in variant.runs if key in run.scores]
                    for angle, key in _turned_sets(variant, error).items()
                }
                style.band(axes, seeds, variant.index, variant.label)
            axes.set(xlabel=f"{x} of the test images", ylabel="Test accuracy (%)")
        style.legend(figure)
        caption = "Each test image is turned by a random angle up to the one shown. "
        if probed:
            every[0].set(title="As trained")
            every[1].set(title="Refitted probes")
            caption += "A refitted probe is fitted to training images that are turned likewise. "
        caption += _points(figure, variants)
        yield Plot(f"rotation-tested{ending}", f"{title} at test time", caption, figure)
    scored = [variant for variant in material.variants if "test_error" in variant.runs[0].scores]
    for ending, some in pages(list(_along(scored, "data.rotation").items()), len(COLOURS)):
        figure, (axes,) = style.panels(1)
        for index, (name, variants) in enumerate(some):
            errors = _seeds(variants, "data.rotation", "test_error")
            style.band(axes, {a: [100 - e for e in es] for a, es in errors.items()}, index, name)
        axes.set(xlabel=f"{x} in training and testing", ylabel="Test accuracy (%)")
        style.legend(figure)
        caption = "Each row was trained and tested with such rotations. "
        caption += _points(figure, (row for _, line in some for row in line))
        yield Plot(f"rotation-trained{ending}", f"{title} in training", caption, figure)


def _turned_sets(variant: Variant, error: str = "error") -> dict[float, str]:
    """The errors on the study's own test images, by how far those are turned and nothing else."""
    data = variant.runs[0].config.data
    own = {
        n: t
        for n, t in data.tests.items()
        if not (t.path or t.where or t.strengths) and t.name in (None, data.name)
    }
    keys = {test.rotation: f"{name}_{error}" for name, test in own.items()}
    keys[data.rotation] = "test_error"
    return {angle: key for angle, key in keys.items() if key in variant.runs[0].scores}


def _along(variants: Sequence[Variant], key: str) -> Series:
    """Rows that differ in `key` alone, or in it and what their searches chose, by a name."""
    groups: dict[str, list[Variant]] = defaultdict(list)
    for variant in variants:
        if type(variant.settings.get(key)) in (int, float) and key not in variant.runs[0].chosen:
            groups[repr(_others(variant, key))].append(variant)
    lines = [g for g in groups.values() if len({one.settings[key] for one in g}) > 1]
    apart = varied_settings([_others(group[0], key) for group in lines])
    apart = [k for k in apart if len({repr(group[0].settings.get(k)) for group in lines}) > 1]
    series = {}
    for group in lines:
        names = {without_axes(one.label, [key]) for one in group}
        told = " ".join(f"{k}={format_value(group[0].settings.get(k), 3)}" for k in apart)
        series[(names.pop() if len(names) == 1 else "") or told or "these rows"] = group
    return series


def _others(variant: Variant, key: str) -> dict[str, Any]:
    free = {key, *(".".join(name.split(".")[:2]) for name in variant.runs[0].chosen)}
    return {name: value for name, value in variant.settings.items() if name not in free}


def _seeds(variants: Sequence[Variant], key: str, metric: str) -> dict[float, list[float]]:
    seeds: dict[float, list[float]] = defaultdict(list)
    for variant in variants:
        figures = (run.metrics() for run in variant.runs)
        seeds[variant.settings[key]] += [one[metric] for one in figures if metric in one]
    return seeds
