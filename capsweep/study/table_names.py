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
from capsweep.study.configs import setting_of
from capsweep.study.published import published_rows
from capsweep.study.study import Study, Variant
from capsweep.study.table_settings import TESTS, TableChoices, is_called, read_choices
from capsweep.study.yaml_files import Entry

_OF_A_SET = ("accuracy", *(kind for kind, metric in OF_A_SET.items() if metric.objective))
_OF_NO_SET = (*OF_A_RUN, MATCH_ERROR, "train_error")


def unknown_metrics(study: Study, entries: Sequence[Entry], settings: set[str]) -> Iterator[str]:
    """Names in the `table` section that no run of this study will have. `entries` made it."""
    if not entries:
        return
    choices, sets = study.table, _sets(study.variants)
    known = {f"{name}_{kind}" for name in sets for kind in _OF_A_SET} | {*_OF_NO_SET}
    rows = published_rows(choices.published)
    quoted = {metric for row in rows for metric in row.metrics}
    places = {entry.key: entry.where for entry in entries}
    labelled = [  # a variant may be named margin_loss
        key for key in choices.labels if not any(is_called(v.name, key) for v in study.variants)
    ]
    in_force = {*choices.named(), *labelled}
    for entry in entries:
        own = read_choices([entry])
        for name in (name for name in (*own.named(), *own.labels) if name in in_force):
            if _is_foreign(name, sets) and as_error(name) not in quoted:
                hint = did_you_mean(name, known) or f"Its sets are {', '.join(sorted(sets))}."
                yield f"{entry.where}: {entry.key} names {name}, which no run will have. {hint}"
    for name in sorted(quoted):
        if _is_foreign(name, sets) and (hint := did_you_mean(name, known)):
            yield f"{places['table.published']}: no run will have the published {name}. {hint}"
    for key in dict.fromkeys(key for row in rows for key in row.settings):
        hint = "" if key == "study" or setting_of(key) in settings else did_you_mean(key, settings)
        if hint:
            yield f"{places['table.published']}: no run has the published {key}. {hint}"
    for key in labelled:
        if (shown := _as_shown(key, choices)) not in choices.labels:
            where = places[f"table.labels.{key}"]
            yield f"{where}: table.labels.{key} is not used, since the table shows {shown}"


def own_metric_columns(variants: Sequence[Variant]) -> set[str]:
    """Those of the user's own metrics."""
    having = [variant for variant in variants if variant.settings.get("metrics")]
    names = {name for variant in having for name in own_paths(variant.first_config().metrics)}
    return {f"{images}_{name}" for images in _sets(having) for name in names}


def _sets(variants: Sequence[Variant]) -> set[str]:
    names = {"val", "test"}
    for data in (variant.first_config().data for variant in variants):
        names |= {*data.tests, *["novel"] * bool(data.train_where)}
    return names


def _is_foreign(name: str, sets: set[str]) -> bool:
    """Whether it is a metric of a set that the study lacks."""
    metric = as_error(name)
    if not is_metric(metric) or metric in _OF_NO_SET:
        return False
    starts = tuple(f"{start}{one}_" for one in sets for start in ("", MATCHED))
    return not metric.startswith(starts) and not metric_of(metric).of_parts


def _as_shown(metric: str, choices: TableChoices) -> str:
    """An error may be shown as an accuracy, or the reverse."""
    if choices.accuracy is not None:
        return as_accuracy(metric) if choices.accuracy else as_error(metric)
    shown = choices.metrics
    if metric in shown or (TESTS in shown and metric == as_error(metric)):
        return metric
    return as_accuracy(metric) if as_accuracy(metric) in shown else as_error(metric)
