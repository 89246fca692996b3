"""Checking one variant: its keys, its seeds, its space, and the configs at that space's corners."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from capsweep.data.settings import DataSettings
from capsweep.data.sizes import largest
from capsweep.errors import InputError, did_you_mean, suggestion
from capsweep.fields import Settings, Whole, as_list
from capsweep.formatting import count, listed
from capsweep.metrics import (
    CLASS_METRICS,
    MI_AUROC,
    MUTUAL_INFORMATION,
    OBJECTIVES,
    class_objectives,
    own_directions,
    own_paths,
)
from capsweep.models import catalog
from capsweep.study.configs import DEFAULT_MODEL, keys_under, make_config, model_keys
from capsweep.study.folds import FOLD, FOLDS, fold_name
from capsweep.study.keys import CONFIG_SECTIONS, OWN_FUNCTIONS, setting_of
from capsweep.study.merging import Layers, domain_of
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.study.search_settings import MOST_SEEDS, SearchSettings
from capsweep.study.searched import parse_space
from capsweep.study.sections import SettingError, validate
from capsweep.study.space import Domain, corners, count_points, first_point
from capsweep.study.study import Variant
from capsweep.study.train_settings import TrainSettings
from capsweep.study.usual import usual_space
from capsweep.study.yaml_files import Entry

_DEFAULT_SEEDS = 3
_SEEDS = TypeAdapter(list[Whole])

_OBJECTIVES_NEED: dict[str, tuple[Callable[[Config], bool], str]] = {
    "val_auroc": (lambda config: config.data.ood is not None, "images under data.ood"),
    MI_AUROC: (
        lambda config: config.data.ood is not None and MUTUAL_INFORMATION in config.metrics,
        f"images under data.ood, and {MUTUAL_INFORMATION} among the metrics",
    ),
    "val_affine_error": (lambda config: config.data.affine_val, "data.affine_val: true"),
    "val_novel_error": (lambda config: config.data.novel_val, "data.novel_val: true"),
    "val_exact_error": (lambda config: config.data.paired, "two labels an image"),
    "val_elbo": (
        lambda config: not catalog.find(config.model["name"]).supervised,
        "an unsupervised model",
    ),
    "val_ece": (lambda config: not config.data.paired, "one label an image"),
}


def _common_keys() -> tuple[str, ...]:
    keys = ["seeds", "metrics", "search.space", "search.start"]
    schemas: dict[str, type[Settings]] = {
        "data": DataSettings,
        "train": TrainSettings,
        "resources": Resources,
        "search": SearchSettings,
    }
    for section, schema in schemas.items():
        for name, field in schema.model_fields.items():
            if not field.exclude:
                keys.append(f"{section}.{name}")
    return tuple(keys)


COMMON_KEYS = _common_keys()  # the settings that do not depend on the model


def known_keys(layers: Layers) -> set[str]:
    """The settings that a variant has, with whichever of its models and functions."""
    keys = {*COMMON_KEYS, *_argument_keys(layers)}
    entry = _model_entry(layers)
    if entry is None:
        return {*keys, *model_keys(DEFAULT_MODEL)}
    for name in as_list(entry.value):
        try:
            keys.update(model_keys(name))
        except SettingError as error:
            raise entry.error(str(error)) from None
    return keys


def _argument_keys(layers: Layers) -> Iterator[str]:
    """Those of the user's losses and augmentations, set or searched."""
    for key in OWN_FUNCTIONS:
        entries = [layers.entries.get(key), layers.space.get(key, {}).get("values")]
        for entry in filter(None, entries):
            for path in as_list(entry.value):
                try:
                    yield from keys_under(key, path)
                except SettingError as error:
                    raise entry.error(str(error)) from None


def _model_entry(layers: Layers) -> Entry | None:
    return layers.space.get("model.name", {}).get("values") or layers.entries.get("model.name")


def check_key(entry: Entry, key: str, known: set[str], owner: str = "") -> None:
    """Raise unless `key`, which `entry` sets or searches, is a known setting."""
    if setting_of(key) not in known:
        raise entry.error(f"unknown setting {key}{owner}. {_hint_for(key, known)}")


def _hint_for(key: str, known: set[str]) -> str:
    if ":" in key:
        return "YAML needs a space after the colon."
    without_search = key.removeprefix("search.")
    if key.startswith("search.") and setting_of(without_search) in known:
        return f"Did you mean search.space.{without_search}?"
    setting = setting_of(key)
    same_section = [name for name in known if name.split(".")[0] == key.split(".")[0]]
    hint = did_you_mean(setting, known) or suggestion(setting, same_section or known)
    models = [name for name in catalog.LISTED if setting in model_keys(name)]
    if models:
        return f"It is a setting of {listed(models, 20)}, which model.name can choose. {hint}"
    return hint


def make_variant(name: str, layers: Layers, source: str) -> Variant:
    """The variant that the layers describe. An error names its entry, or else the `source`."""
    known = known_keys(layers)
    values = {}
    for key, entry in layers.entries.items():
        if setting_of(key) in known and setting_of(key) != "search.start":
            values[key] = entry.value
    values |= _own_lists(layers, values)
    try:
        if layers.auto:
            _expand_auto(layers, values)
        searched = {}
        for key, fields in layers.space.items():
            if setting_of(key) in known:
                searched[key] = domain_of(fields)
        variant = _assemble(name, values, searched)
        for chosen in corners(variant.space):
            _check_together(variant, chosen)
    except SettingError as error:
        where = _where_set(error.key, layers, known) or source
        raise InputError(f"{where}: {error}") from None
    return variant


def each_fold(variant: Variant) -> list[Variant]:
    """A variant for each of `data.test_folds`. Each has its own search, on its own images."""
    if not variant.settings.get(FOLDS) or variant.settings.get(FOLD):
        return [variant]
    variants = []
    for fold in range(1, (variant.first_config().data.test_folds or 0) + 1):
        settings = {**variant.settings, FOLD: fold}
        variants.append(replace(variant, name=fold_name(variant.name, fold), settings=settings))
    return variants


def _own_lists(layers: Layers, values: dict[str, Any]) -> dict[str, Any]:
    """The study's own value of each list that it sets by item, and then searches whole."""
    items = {entry.key: entry.value for entry in layers.hidden_items()}
    if not items:
        return {}
    try:
        flat = make_config(values | items).flat()
    except SettingError:  # a study need not be a valid config until its search has chosen
        return {}
    return {key: flat[key] for key in map(setting_of, items) if key in flat}


def _expand_auto(layers: Layers, values: dict[str, Any]) -> None:
    entry = _model_entry(layers)
    names = as_list(entry.value) if entry else [DEFAULT_MODEL]
    is_capped = values.get("search.max_params") is not None
    layers.add_usual(usual_space(values, names, is_capped))


def _where_set(key: str, layers: Layers, known: set[str]) -> str | None:
    """The place of the entry with this key, or else of the first for the same setting."""
    if setting_of(key) not in known:
        return None
    if key == "search.space" and layers.auto:
        return layers.auto.where
    entries = layers.entries | layers.space_entries()
    if key in entries:
        return entries[key].where
    for other, entry in entries.items():
        if setting_of(other) == setting_of(key):
            return entry.where
    return None


def _assemble(name: str, values: dict[str, Any], searched: dict[str, dict[str, Any]]) -> Variant:
    of_a_config = (*CONFIG_SECTIONS, "metrics")
    settings = {key: value for key, value in values.items() if key.startswith(of_a_config)}
    space = parse_space(settings, searched)
    search = validate(SearchSettings, "search", values)
    seeds = _parse_seeds(values.get("seeds", _DEFAULT_SEEDS))
    resources = validate(Resources, "resources", values)
    if not space:
        return Variant(name, settings, space, None, seeds, resources)

    config = make_config(settings | first_point(space))
    if class_objectives(search.objective, config.metrics):
        settings["metrics"] = [*config.metric_entries(), CLASS_METRICS]
    derived: dict[str, Any] = {"directions": own_directions(config.metric_entries())}
    if config.data.folds:
        derived["folds"] = config.data.folds
    if search.sampler == "grid":
        grid_size = _grid_size(space)
        if search.trials is None:
            derived["trials"] = grid_size
    search = search.model_copy(update=derived)
    _check_the_budget(search)
    shared = set(seeds) & set(search.all_seeds)
    if shared:
        raise SettingError("seeds", f"seed {min(shared)} is kept for the search; choose another")

    variant = Variant(name, settings, space, search, seeds, resources)
    if space.keys() & {"data.size", "data.resize"} and config.data.own_origins():
        sizes = [variant.config(chosen).data.stored_side for chosen in corners(space)]
        settings["data.stored_size"] = largest(sizes)  # so that every trial has the same images
    return variant


def _check_the_budget(search: SearchSettings) -> None:
    runs = len(search.trial_seeds)
    if search.budget is not None and search.budget < runs:
        raise SettingError(
            "search.budget",
            f"search.budget is {search.budget:g}, but one whole trial takes {count(runs, 'run')}",
        )


def _grid_size(space: Mapping[str, Domain]) -> int:
    axes = {}
    for key, domain in space.items():
        if domain.values is None:
            raise SettingError(key, f"a grid needs values or a step for {key}")
        axes[key] = domain.values
    return count_points(space, axes)


def _parse_seeds(given: Any) -> tuple[int, ...]:
    rule = f"seeds is {given!r}, but should be a count from 1 to {MOST_SEEDS}, or a list of"
    try:
        seeds = _SEEDS.validate_python(as_list(given))
    except ValidationError:
        raise SettingError("seeds", f"{rule} whole numbers from 0") from None
    if not isinstance(given, list):
        seeds = list(range(min(seeds[0], MOST_SEEDS + 1)))
    if not 0 < len(seeds) <= MOST_SEEDS or len(set(seeds)) < len(seeds):
        raise SettingError("seeds", f"{rule} different seeds")
    return tuple(seeds)


def _check_together(variant: Variant, chosen: dict[str, Any]) -> None:
    config = variant.config(chosen)
    if variant.search:
        _check_objectives(variant.search.objective, config)
    _check_resources(variant.resources, config)


def _check_objectives(objectives: list[str], config: Config) -> None:
    known = [*OBJECTIVES, *(f"val_{name}" for name in own_paths(config.metrics))]
    for objective in objectives:
        if objective not in known:
            meant = f"val_{objective}"
            hint = suggestion(meant if meant in known else objective, known)
            raise SettingError("search.objective", f"unknown search.objective {objective}. {hint}")
    for objective in class_objectives(objectives, config.metrics):
        if config.data.paired:
            problem = f"the objective {objective} needs one label an image"
            raise SettingError("search.objective", problem)
    for objective, (is_met, need) in _OBJECTIVES_NEED.items():
        if objective in objectives and not is_met(config):
            raise SettingError("search.objective", f"the objective {objective} needs {need}")


def _check_resources(resources: Resources, config: Config) -> None:
    batch_size = min(config.train.batch_size, config.data.most_images or math.inf)
    if batch_size < resources.workers:
        raise SettingError(
            "train.batch_size",
            f"a batch of {batch_size} cannot be shared by {resources.workers} workers; "
            "raise train.batch_size or lower resources.workers",
        )
    gpus = resources.gpus_per_worker or 0
    if 0 < gpus < 1 and resources.workers > 1:
        raise SettingError(
            "resources.gpus_per_worker",
            "the workers of one run cannot share a GPU; set resources.gpus_per_worker to 1, "
            "or resources.workers to 1",
        )
    if resources.pack_gpus and (resources.workers > 1 or 0 < gpus < 1):
        raise SettingError(
            "resources.pack_gpus",
            "resources.pack_gpus chooses a run's share of a GPU, so it needs one worker and "
            "resources.gpus_per_worker left at auto",
        )
    if 0 < gpus < 0.01:
        raise SettingError("resources.gpus_per_worker", "a share of a GPU is at least 0.01")
