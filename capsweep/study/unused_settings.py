"""Warnings of what a study says in vain.

They are no errors: `capsweep eval` may add a metric later, and a stored study must still open.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from capsweep.errors import did_you_mean
from capsweep.fields import as_list
from capsweep.formatting import listed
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
from capsweep.models.settings import TIMM
from capsweep.study.configs import RECIPES, setting_of
from capsweep.study.merging import Layers
from capsweep.study.published import published_rows
from capsweep.study.schema import Config
from capsweep.study.space import DOMAIN_KEYS
from capsweep.study.study import Study, Variant
from capsweep.study.table_settings import TESTS, TableChoices, is_called, read_choices
from capsweep.study.variants import known_keys
from capsweep.study.yaml_files import Entry

_OF_A_SET = ("accuracy", *(kind for kind, metric in OF_A_SET.items() if metric.objective))
_OF_NO_SET = (*OF_A_RUN, MATCH_ERROR, "train_error")
_RECIPE = "train.recipe"
_UNSET_BY_NONE = ("data.tests.", "data.train_where.", "search.space.", "matrix.", "table.labels.")
# A setting, its default, when it has an effect, and how to say so.
_NEEDS: dict[str, tuple[object, Callable[[Config], object], str]] = {
    "train.beta_ramp": (
        0.5,
        lambda config: config.train.beta_schedule != "constant",
        "a train.beta_schedule that is not constant",
    ),
    "train.check_every": (
        None,
        lambda config: config.train.target_error is not None,
        "train.target_error",
    ),
    "data.redraw": (False, lambda config: config.data.train_size, "data.train_size"),
    "data.brightness": (
        0,
        lambda config: not config.model.get("input_norm"),
        "model.input_norm: false",
    ),
    "data.contrast": (  # it still shifts a blend towards one of its images
        0,
        lambda config: not config.model.get("input_norm") or config.train.mixup,
        "model.input_norm: false",
    ),
    "data.pairs": (1000, lambda config: config.data.paired, "two labels an image"),
    "data.test_pairs": (1, lambda config: config.data.paired, "two labels an image"),
    **{
        f"model.{name}": (
            default,
            lambda config: str(config.model.get("stem", TIMM)).startswith(TIMM),
            "model.stem: timm:NAME",
        )
        for name, default in (("stem_stage", None), ("stem_frozen", True))
    },
    "model.matrix_init": (
        "normal",
        lambda config: (
            config.model["name"] not in ("self_routing", "self_routing_authors")
            or config.model["depth"] != 0
            or config.model["reconstruction"]
        ),
        "a model.depth above 0, as self-routing's class layer has no matrices",
    ),
    "model.weight_prior_deviation": (
        1,
        lambda config: config.model.get("weight_posterior", "gaussian") == "gaussian",
        "model.weight_posterior: gaussian",
    ),
}


def empty_keys(entries: Iterable[Entry]) -> Iterator[str]:
    """Of a file's top level, where there is nothing yet that an empty value could unset."""
    for entry in entries:
        is_field = entry.path[-1] in DOMAIN_KEYS or (entry.path[0] == "data" and entry.path[3:])
        if entry.value is None and entry.key.startswith(_UNSET_BY_NONE) and not is_field:
            yield f"{entry.where}: {entry.key} has no value, so it is not used"


def idle_settings(variants: Sequence[Variant]) -> Iterator[str]:
    """Those that are set or searched, and that no run of any row would use."""
    for key, (default, is_used, need) in _NEEDS.items():
        having = [v for v in variants if key in v.space or v.settings.get(key, default) != default]
        if having and not any(is_used(config) for v in having for config in _some_configs(v)):
            yield f"{key} has no effect without {need}"
    searching = (variant for variant in variants if "train.target_error" in variant.space)
    if any(variant.first_config().data.match_on_test for variant in searching):
        yield "train.target_error is searched in vain: under data.match_on_test no trial uses it"


def idle_recipes(rows: Iterable[Layers]) -> Iterator[str]:
    """A recipe gives only defaults, so it is lost on a file that spells them out, like best.yaml.

    Such a file may name the recipe that it came from.
    """
    for layers in rows:
        entry = layers.space.get(_RECIPE, {}).get("values") or layers.entries.get(_RECIPE)
        known, given = known_keys(layers), layers.given_before(_RECIPE)
        for name in as_list(entry.value) if entry and entry.value else ():
            keys = known & RECIPES.get(name, {}).keys()
            keys = keys or known & {key for recipe in RECIPES.values() for key in recipe}
            if entry and keys <= given:
                yield (
                    f"{entry.where}: the recipe {name} changes nothing, since a recipe gives only "
                    f"defaults and the study already sets {listed(sorted(keys))}"
                )


def _some_configs(variant: Variant) -> Iterator[Config]:
    first = {key: domain.extremes()[0] for key, domain in variant.space.items()}
    yield variant.config(first)
    for key, domain in variant.space.items():
        yield from (variant.config(first | {key: value}) for value in domain.extremes()[1:])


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


def own_columns(variants: Sequence[Variant]) -> set[str]:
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
