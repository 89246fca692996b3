"""A stored study goes on with the settings that it ran with, though their defaults have changed."""

from dataclasses import replace

from capsweep.data.settings import AUTO
from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.metrics import own_directions, own_paths
from capsweep.records import migrate
from capsweep.records.manifest import Manifest
from capsweep.study.study import Study, Variant


def as_it_ran(study: Study, stored: Manifest) -> Study:
    """Rows that are new get the same settings, so that they can be compared with the others."""
    if stored.began_in >= migrate.FIRST_TO_STATE_ITS_DEFAULTS:
        return study
    variants = [_with_its_directions(variant, stored) for variant in study.variants]
    if _was_split_image_by_image(variants, stored):
        variants = [_ungrouped(variant) for variant in variants]
        say(
            "Warning: this study was stored with data.group_by=none, and keeps that. To keep each "
            "object on one side of its splits, add data.group_by=auto"
        )
    return replace(study, variants=tuple(variants))


def _with_its_directions(variant: Variant, stored: Manifest) -> Variant:
    if not variant.undirected_objectives():
        return variant
    entries = list(stored.variants.values())
    earlier = [metric for entry in entries for metric in entry.settings.get("metrics", [])]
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
    from capsweep.data.splits import SourceCache, load_splits

    sources: SourceCache = {}

    def has_its_splits(variant: Variant, digest: str) -> bool:
        try:
            splits = load_splits(variant.first_config().data, sources, digest)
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
