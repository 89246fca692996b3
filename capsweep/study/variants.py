"""Checking one variant: its keys, its seeds, its space, and the configs at that space's corners."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from capsweep.data.settings import DataSettings
from capsweep.errors import InputError, did_you_mean, suggestion
from capsweep.fields import Mark, Whole, as_list
from capsweep.formatting import listed
from capsweep.metrics import MI_AUROC, MUTUAL_INFORMATION, OBJECTIVES, own_directions, own_paths
from capsweep.models import catalog
from capsweep.study.configs import (
    DEFAULT_MODEL,
    SettingError,
    make_config,
    model_keys,
    setting_of,
    validate,
)
from capsweep.study.merging import Layers
from capsweep.study.schema import (
    CONFIG_SECTIONS,
    MOST_SEEDS,
    Config,
    Resources,
    SearchSettings,
    TrainSettings,
    look_up,
)
from capsweep.study.space import Domain, parse_domain
from capsweep.study.study import Variant
from capsweep.study.yaml_files import Entry

_DEFAULT_SEEDS = 3
_MOST_CORNERS = 512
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

COMMON_KEYS = (
    "seeds",
    "metrics",
    "search.space",
    *(
        f"{section}.{field}"
        for section, schema in (
            ("data", DataSettings),
            ("train", TrainSettings),
            ("resources", Resources),
            ("search", SearchSettings),
        )
        for field, declared in schema.model_fields.items()
        if not declared.exclude
    ),
)


def known_keys(layers: Layers) -> set[str]:
    """The settings that a variant has, with whichever of its models."""
    entry = layers.space.get("model.name", {}).get("values") or layers.entries.get("model.name")
    if entry is None:
        return {*COMMON_KEYS, *model_keys(DEFAULT_MODEL)}
    try:
        return {*COMMON_KEYS, *(key for name in as_list(entry.value) for key in model_keys(name))}
    except SettingError as error:
        raise entry.error(str(error)) from None


def check_key(entry: Entry, key: str, known: set[str], owner: str = "") -> None:
    """Raise unless `key`, which `entry` sets or searches, is a known setting."""
    if setting_of(key) not in known:
        section = [name for name in known if name.split(".")[0] == key.split(".")[0]]
        hint = did_you_mean(setting_of(key), sorted(known))
        hint = hint or suggestion(setting_of(key), section or known)
        if owners := [name for name in catalog.MODELS if setting_of(key) in model_keys(name)]:
            hint = f"It is a setting of {listed(owners, 20)}, which model.name can choose. {hint}"
        if key.startswith("search.") and setting_of(key.removeprefix("search.")) in known:
            hint = f"Did you mean search.space.{key.removeprefix('search.')}?"
        if ":" in key:
            hint = "YAML needs a space after the colon."
        raise entry.error(f"unknown setting {key}{owner}. {hint}")


def make_variant(name: str, layers: Layers, source: str) -> Variant:
    """The variant that the layers explain_error; `source` is blamed where no entry is."""
    known = known_keys(layers)
    entries = {key: entry for key, entry in layers.entries.items() if setting_of(key) in known}
    searched = {key: fields for key, fields in layers.space.items() if setting_of(key) in known}
    origins = entries | {key: [*fields.values()][-1] for key, fields in searched.items()}
    try:
        variant = _assemble(name, {key: entry.value for key, entry in entries.items()}, searched)
        for chosen in corners(variant.space):
            _check_together(variant, chosen)
    except SettingError as error:
        related = (
            entry for key, entry in origins.items() if setting_of(key) == setting_of(error.key)
        )
        blamed = origins.get(error.key) or next(related, None)
        raise InputError(f"{blamed.where if blamed else source}: {error}") from None
    return variant


def _assemble(name: str, values: dict[str, Any], searched: dict[str, dict[str, Entry]]) -> Variant:
    of_a_config = (*CONFIG_SECTIONS, "metrics")
    settings = {key: value for key, value in values.items() if key.startswith(of_a_config)}
    given = {
        key: {field: entry.value for field, entry in fields.items()}
        for key, fields in searched.items()
    }
    space = _parse_space(settings, given)
    search = validate(SearchSettings, "search", values)
    if space and (folds := validate(DataSettings, "data", settings | _first(space)).folds):
        search = search.model_copy(update={"folds": folds})
    seeds = _parse_seeds(values.get("seeds", _DEFAULT_SEEDS))
    if space and search.sampler == "grid":
        for key, domain in space.items():
            if domain.values is None:
                raise SettingError(key, f"a grid needs values or a step for {key}")
        if "search.trials" not in values:
            size = math.prod(len(domain.values or ()) for domain in space.values())
            search = search.model_copy(update={"trials": size})
    if space and (shared := set(seeds) & set(search.all_seeds)):
        raise SettingError("seeds", f"seed {min(shared)} is kept for the search; choose another")
    resources = validate(Resources, "resources", values)
    if space:
        metrics = make_config(settings | _first(space)).metric_entries()
        search = search.model_copy(update={"directions": own_directions(metrics)})
    variant = Variant(name, settings, space, search if space else None, seeds, resources)
    if space.keys() & {"data.size", "data.resize"} and variant.first_config().data.own_origins():
        largest = max(variant.config(chosen).data.stored_side for chosen in corners(space))
        settings["data.stored_size"] = largest  # so that every trial has the same images
    return variant


def _first(space: Mapping[str, Domain]) -> dict[str, Any]:
    return {key: domain.extremes()[0] for key, domain in space.items()}


def _parse_space(settings: dict[str, Any], given: dict[str, dict[str, Any]]) -> dict[str, Domain]:
    start = {}  # some value for each searched setting, to check the others' values against
    for key, fields in given.items():
        if not key.startswith(CONFIG_SECTIONS):
            raise SettingError(key, f"{key} cannot be searched; only data, model and train can")
        if setting_of(key) in DataSettings.marked(Mark.LOADING | Mark.NOT_SEARCHED, "data."):
            raise SettingError(
                key,
                f"{key} cannot be searched, because trials are compared on the same validation "
                "images; put it under matrix",
            )
        if first := as_list(fields.get("values", fields.get("low", []))):
            start[key] = first[0]

    def typed(key: str, value: Any) -> Any:
        names = as_list(given["model.name"].get("values")) if "model.name" in given else []
        owner = [{"model.name": name} for name in names if setting_of(key) in model_keys(name)]
        point = settings | start | (owner[0] if owner else {}) | {key: value}
        return look_up(make_config(point).flat(), key)

    space = {}
    for key, fields in given.items():
        try:
            space[key] = parse_domain(fields, partial(typed, key))
        except SettingError:
            raise
        except ValueError as error:
            raise SettingError(key, f"search.space.{key} {error}") from None
    return space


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


def corners(space: Mapping[str, Domain]) -> Iterator[dict[str, Any]]:
    """Every combination of extreme values; in a vast space, each value with the others' first."""
    extremes = {key: domain.extremes() for key, domain in space.items()}
    if math.prod(map(len, extremes.values())) <= _MOST_CORNERS:
        for values in itertools.product(*extremes.values()):
            yield dict(zip(space, values, strict=True))
    else:
        first = _first(space)
        yield from (first | {key: value} for key in space for value in extremes[key])


def _check_together(variant: Variant, chosen: dict[str, Any]) -> None:
    config, resources = variant.config(chosen), variant.resources
    known = [*OBJECTIVES, *(f"val_{name}" for name in own_paths(config.metrics))]
    for objective in variant.search.objective if variant.search else ():
        if objective not in known:
            meant = f"val_{objective}"
            hint = suggestion(meant if meant in known else objective, known)
            raise SettingError("search.objective", f"unknown search.objective {objective}. {hint}")
    for objective, needs in _OBJECTIVES_NEED.items():
        if variant.search and objective in variant.search.objective and not needs[0](config):
            raise SettingError("search.objective", f"the objective {objective} needs {needs[1]}")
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
