"""Warnings of metrics that a study's `table` section names, and that no run will have.

They are no errors, since `capsweep eval` may add a metric later.
"""

from collections.abc import Iterator, Sequence

from capsweep.errors import did_you_mean
from capsweep.metrics import (
    MATCH_ERROR,
    MATCHED,
    OF_A_RUN,
    OF_A_SET,
    as_accuracy,
    as_error,
    is_metric,
    metric_of,
    own_paths,
)
from capsweep.study.keys import setting_of
from capsweep.study.published import published_rows
from capsweep.study.study import Study, Variant
from capsweep.study.table_settings import TESTS, TableChoices, is_called, read_choices
from capsweep.study.yaml_files import Entry

_OF_A_SET = ("accuracy", *(kind for kind, metric in OF_A_SET.items() if metric.objective))
_OF_NO_SET = (*OF_A_RUN, MATCH_ERROR, "train_error")


def unknown_metrics(study: Study, entries: Sequence[Entry], settings: set[str]) -> Iterator[str]:
    """A warning for each name in the `table` section that no run of this study will have.

    `entries` are those of that section, and `settings` the study's known keys.
    """
    if not entries:
        return
    choices = study.table
    sets = _set_names(study.variants)
    known = set(_OF_NO_SET)
    for name in sets:
        known.update(f"{name}_{kind}" for kind in _OF_A_SET)
    published_metrics: set[str] = set()
    published_settings = {}
    for row in published_rows(choices.published):
        published_metrics.update(row.metrics)
        published_settings.update(row.settings)
    labelled = []
    for key in choices.labels:  # a variant may be named margin_loss
        if not any(is_called(variant.name, key) for variant in study.variants):
            labelled.append(key)
    in_force = {*choices.named(), *labelled}
    places = {entry.key: entry.where for entry in entries}

    for entry in entries:
        own = read_choices([entry])
        for name in (*own.named(), *own.labels):
            if name not in in_force or as_error(name) in published_metrics:
                continue
            if _is_of_unknown_set(name, sets):
                hint = did_you_mean(name, known) or f"Its sets are {', '.join(sorted(sets))}."
                yield f"{entry.where}: {entry.key} names {name}, which no run will have. {hint}"
    for name in sorted(published_metrics):
        if _is_of_unknown_set(name, sets):
            hint = did_you_mean(name, known)
            if hint:
                yield f"{places['table.published']}: no run will have the published {name}. {hint}"
    for key in published_settings:
        if key != "study" and setting_of(key) not in settings:
            hint = did_you_mean(key, settings)
            if hint:
                yield f"{places['table.published']}: no run has the published {key}. {hint}"
    for key in labelled:
        shown = _as_shown(key, choices)
        if shown not in choices.labels:
            where = places[f"table.labels.{key}"]
            yield f"{where}: table.labels.{key} is not used, since the table shows {shown}"


def own_metric_columns(variants: Sequence[Variant]) -> set[str]:
    """The columns that the user's own metrics will have, such as `test_top2`."""
    with_metrics = [variant for variant in variants if variant.settings.get("metrics")]
    sets = _set_names(with_metrics)
    columns: set[str] = set()
    for variant in with_metrics:
        for metric in own_paths(variant.first_config().metrics):
            columns.update(f"{name}_{metric}" for name in sets)
    return columns


def _set_names(variants: Sequence[Variant]) -> set[str]:
    names = {"val", "test"}
    for variant in variants:
        data = variant.first_config().data
        names.update(data.tests)
        if data.train_where:
            names.add("novel")
    return names


def _is_of_unknown_set(name: str, sets: set[str]) -> bool:
    """Whether it is a metric of a set that the study lacks."""
    metric = as_error(name)
    if not is_metric(metric) or metric in _OF_NO_SET or metric_of(metric).of_parts:
        return False
    return not any(metric.startswith((f"{one}_", f"{MATCHED}{one}_")) for one in sets)


def _as_shown(metric: str, choices: TableChoices) -> str:
    """An error may be shown as an accuracy, or the reverse."""
    if choices.accuracy is not None:
        return as_accuracy(metric) if choices.accuracy else as_error(metric)
    shown = choices.metrics
    if metric in shown or (TESTS in shown and metric == as_error(metric)):
        return metric
    return as_accuracy(metric) if as_accuracy(metric) in shown else as_error(metric)
