"""Going on with a stored study as it ran: with its defaults, and its way of reading images.

`migrate.py` converts its records.
"""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from capsweep.data.settings import AUTO, DataSettings
from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.metrics import own_directions, own_paths
from capsweep.planning.spec import RowSpec
from capsweep.records.manifest import Manifest
from capsweep.study.schema import Config
from capsweep.study.space import first_point
from capsweep.study.study import Study, Variant

if TYPE_CHECKING:
    from capsweep.data.splits import SourceCache, Splits

FIRST_TO_STATE_ITS_DEFAULTS = 3
# What these models had before they had defaults of their own.
_EARLIER_DEFAULTS: dict[str, dict[str, float]] = {
    "em_authors": {"train.batch_size": 128, "model.margin_rise": 1.0},
    "heinsen": {"train.batch_size": 128, "train.epochs": 30},
}


def splits_as_stored(
    settings: DataSettings,
    stored: str | None,
    sources: "SourceCache | None" = None,
    earlier: Manifest | None = None,
) -> "Splits":
    """Read a user's images as a stored study did. `stored` is its digest, or a run's fingerprint.

    Before format 3 they were read differently in three ways, and a study does not say in which:

    - Each file was on the usual scale of its number type, where a set now has one scale.
    - Where a set is now refused as ambiguous, the outer of two levels of folders were the classes,
      and −1 beside 0 and 1 was a class.
    - Copies of a picture were not kept on one side of a split.

    A set that the `earlier` study lacks has no say in this: if it is ambiguous, it is refused.
    """
    # These bring numpy, which a study's checks do not need.
    from capsweep.data.reading import Reading
    from capsweep.data.scale import Scale
    from capsweep.data.splits import load_splits

    if sources is None:
        sources = {}
    if not stored:
        return load_splits(settings, sources)
    as_it_was = _without_new_sets(settings, earlier) if earlier else settings
    today = Reading.of(settings)
    scales = (today.scale, today.scale or Scale())
    for guesses, scale, with_copies in itertools.product((False, True), scales, (True, False)):
        reading = replace(today, scale=scale, as_stored=guesses)
        try:
            splits = load_splits(as_it_was, sources, reading, with_copies)
        except InputError:
            continue
        if stored not in (splits.digest, splits.fingerprint(settings)):
            continue
        if as_it_was == settings:
            return splits
        return load_splits(settings, sources, reading, with_copies)
    return load_splits(settings, sources)


def _without_new_sets(settings: DataSettings, earlier: Manifest) -> DataSettings:
    known: set[str] = set()
    had_outliers = False
    for row in earlier.variants.values():
        data = row.settings.get("data", {})
        known.update(data.get("tests") or ())
        had_outliers = had_outliers or bool(data.get("ood"))
    tests = {name: one for name, one in settings.tests.items() if name in known}
    ood = settings.ood if had_outliers else None
    return settings.model_copy(update={"tests": tests, "ood": ood})


def may_have_idle_settings(stored: Manifest) -> bool:
    """Whether the study began when a setting with no effect in any row was allowed."""
    return stored.began_in < FIRST_TO_STATE_ITS_DEFAULTS


def with_directions(metrics: list[Any], objectives: list[str]) -> list[Any]:
    """An own objective with no direction was maximised, unless its name was like one of ours."""
    directions, paths = own_directions(metrics), own_paths(metrics)
    stated = {}
    for name, path in paths.items():
        if f"val_{name}" in objectives and not directions[name]:
            is_a_cost = f"_{name}".endswith(("_error", "_loss", "_ece"))
            stated[path] = {"name": path, "direction": "minimize" if is_a_cost else "maximize"}
    return [stated.get(entry, entry) if isinstance(entry, str) else entry for entry in metrics]


def as_it_ran(study: Study, stored: Manifest) -> Study:
    """With the settings that it ran with, where it left them to a default that has changed.

    Rows that are new get the same settings, so that they can be compared with the others.
    """
    study = replace(study, variants=tuple(_with_its_fit(one, stored) for one in study.variants))
    study = _with_its_models_defaults(study, stored)
    if stored.began_in >= FIRST_TO_STATE_ITS_DEFAULTS:
        return study
    study = _without_the_default_recipe(study)
    variants = [_with_its_directions(variant, stored) for variant in study.variants]
    if stored.began_in == 1:
        variants = [_with_its_fast_paths(variant, stored) for variant in variants]
    if _was_split_image_by_image(variants, stored):
        variants = [_ungrouped(variant) for variant in variants]
        say(
            "Warning: this study was stored with data.group_by=none, and keeps that. To keep each "
            "object on one side of its splits, add data.group_by=auto"
        )
    return replace(study, variants=tuple(variants))


def _without_the_default_recipe(study: Study) -> Study:
    """A study that named no recipe had none."""
    variants = []
    for variant in study.variants:
        if variant.names_no_recipe:
            variant = variant.with_settings({"train.recipe": None})
        variants.append(variant)
    if tuple(variants) != study.variants:
        say(
            "This study was stored with train.recipe=none, and keeps that. To train it again with "
            "the default recipe, add train.recipe=general"
        )
    return replace(study, variants=tuple(variants))


def _with_its_fit(variant: Variant, stored: Manifest) -> Variant:
    """Before `data.fit`, a user's images were stretched. Loading them warns if any still are."""
    row = stored.variants.get(variant.name) or next(iter(stored.variants.values()))
    was_stretched = row.settings["data"].get("fit", "stretch") == "stretch"
    is_given = variant.settings.get("data.fit") is not None
    if is_given or not was_stretched or not variant.first_config().data.own_origins():
        return variant
    return variant.with_settings({"data.fit": "stretch"})


def _with_its_models_defaults(study: Study, stored: Manifest) -> Study:
    variants = []
    kept: dict[str, float] = {}
    for variant in study.variants:
        earlier = _earlier_defaults(variant, stored)
        variants.append(variant.with_settings(earlier) if earlier else variant)
        kept |= earlier
    if kept:
        settings = " ".join(f"{key}={value:g}" for key, value in kept.items())
        say(
            f"This study was stored with {settings}, and keeps that unless you set others. "
            "em_authors and heinsen learn better with their own defaults"
        )
    return replace(study, variants=tuple(variants))


def _earlier_defaults(variant: Variant, stored: Manifest) -> dict[str, float]:
    """Those that it ran with, and does not set. A new or renamed row goes by its model's rows."""
    rows = stored.dropped | stored.variants
    if variant.name in rows:
        rows = {variant.name: rows[variant.name]}
    earlier = {}
    for row in rows.values():
        for model in _stored_models(row):
            if model not in _EARLIER_DEFAULTS or model not in variant.model_names:
                continue
            for key, value in _EARLIER_DEFAULTS[model].items():
                section, name = key.split(".")
                is_set = key in variant.settings or key in variant.space
                # A search's row shows the settings of its first model, which may lack this one.
                if_lacking = value if stored.began_in < FIRST_TO_STATE_ITS_DEFAULTS else None
                if is_set or row.settings[section].get(name, if_lacking) != value:
                    continue
                if _first_config_of(variant, model).uses(key):
                    earlier[key] = value
    return earlier


def _first_config_of(variant: Variant, model: str) -> Config:
    if "model.name" not in variant.space:
        return variant.first_config()
    return variant.config(first_point(variant.space) | {"model.name": model})


def _stored_models(row: RowSpec) -> list[str]:
    space = row.settings.get("search", {}).get("space", {})
    if "model.name" in space:
        return space["model.name"]["values"]
    return [row.settings["model"]["name"]]


def _with_its_fast_paths(variant: Variant, stored: Manifest) -> Variant:
    """They were off by default. One that the study now sets, even to `auto`, is as it says."""
    row = stored.variants.get(variant.name) or next(iter(stored.variants.values()))
    off = {}
    for path, is_on in row.fast_paths().items():
        if not is_on and path not in variant.resources.model_fields_set:
            off[path] = False
    return replace(variant, resources=variant.resources.model_copy(update=off))


def _with_its_directions(variant: Variant, stored: Manifest) -> Variant:
    if not variant.undirected_objectives():
        return variant
    earlier = []
    for row in stored.variants.values():
        earlier += row.settings.get("metrics", [])
    stated = {metric["name"]: metric for metric in earlier if isinstance(metric, dict)}
    metrics = variant.first_config().metric_entries()
    paths, directions = own_paths(metrics), own_directions(metrics)
    for name, path in paths.items():
        if not directions[name] and path in stated:
            metrics[metrics.index(path)] = stated[path]
            say(
                f"Warning: this study was stored with direction: {stated[path]['direction']} for "
                f"{name}, and keeps that. If that is wrong, state the other and use --fresh"
            )
    return variant.with_settings({"metrics": metrics})


def _was_split_image_by_image(variants: list[Variant], stored: Manifest) -> bool:
    """Whether a row has the very splits that it was stored with only if no column groups them."""
    sources: SourceCache = {}

    def has_its_splits(variant: Variant, digest: str) -> bool:
        try:
            splits = splits_as_stored(variant.first_config().data, digest, sources)
        except InputError:
            return False
        return splits.digest == digest or not digest  # a rebuilt manifest has no digests

    first = next(iter(stored.variants.values()))
    for variant in variants:
        entry = stored.variants.get(variant.name, first)
        had_none = entry.settings["data"].get("group_by", []) == []
        if had_none and _leaves_groups_to_the_default(variant):
            if entry.data and has_its_splits(variant, entry.data):
                return False
            if has_its_splits(_ungrouped(variant), entry.data):
                return True
    return False


def _leaves_groups_to_the_default(variant: Variant) -> bool:
    is_given = variant.settings.get("data.group_by") is not None
    return not is_given and variant.first_config().data.group_by == AUTO


def _ungrouped(variant: Variant) -> Variant:
    if not _leaves_groups_to_the_default(variant):
        return variant
    return variant.with_settings({"data.group_by": []})
