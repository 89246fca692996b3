"""Finding the settings that have no effect in any row of a study. `capsweep run` refuses them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from capsweep.data.settings import DataSettings
from capsweep.fields import Mark, Settings, as_list
from capsweep.formatting import listed
from capsweep.models.catalog import find
from capsweep.study.configs import RECIPES, build_net
from capsweep.study.dotted import look_up
from capsweep.study.idle import NEEDS_A_KL, OF_THE_KL
from capsweep.study.keys import setting_of
from capsweep.study.merging import Layers, domain_of, is_auto, named_in_when
from capsweep.study.schema import Config
from capsweep.study.space import (
    DOMAIN_KEYS,
    corners,
    describe_conditions,
    parse_conditions,
    without,
)
from capsweep.study.study import Variant
from capsweep.study.train_settings import TrainSettings
from capsweep.study.variants import known_keys
from capsweep.study.yaml_files import Entry

_RECIPE = "train.recipe"
_UNSET_BY_NONE = ("data.tests.", "data.train_where.", "search.space.", "matrix.", "table.labels.")
_OF_OWN_FILES = (*DataSettings.marked(Mark.OWN_FILES, "data."), "data.stored_size")
_OF_A_WHOLE_FILE = {"data.split_seed", "data.pairs", "data.test_pairs", "train.beta_ramp"}

Problems = Iterator[tuple[str, str]]  # a setting, and a sentence


def is_whole(keys: Iterable[str]) -> bool:
    """Whether these keys are from a file that capsweep wrote, with every default filled in."""
    return _OF_A_WHOLE_FILE.issubset(keys)


def without_idle_search(variant: Variant) -> Variant:
    """A user's model that has no KL leaves β out of its search. Only building the model tells."""
    if variant.space.keys().isdisjoint(OF_THE_KL) or "model.name" in variant.space:
        return variant
    if find(variant.model_names[0]).sources is None:
        return variant
    if any(_has_kl(variant.config(chosen)) for chosen in corners(variant.space)):
        return variant
    space = without(variant.space, OF_THE_KL)
    return replace(variant, space=space, search=variant.search if space else None)


def _has_kl(config: Config) -> bool:
    import torch  # here, so that only a search of a user's model loads it

    from capsweep.models.capsnet import CapsNet
    from capsweep.models.optional_methods import find_method

    try:
        with torch.random.fork_rng([]):
            net = build_net(config, channels=3, classes=2)
    except (Exception, SystemExit):  # its run will tell the cause
        return True
    return bool(net.kls()) if isinstance(net, CapsNet) else find_method(net, "kl") is not None


def idle_everywhere(rows: Sequence[tuple[Variant, Layers]]) -> Problems:
    """The settings that the study changes or searches, and that no row uses."""
    changed: dict[str, Entry] = {}
    for variant, layers in rows:
        changed.update(_changed_settings(variant, layers))
    needs: dict[str, str] = {}
    used: set[str] = set()
    for variant, layers in rows:
        undecided = {*layers.entries, *layers.space} - used
        for key in changed.keys() & undecided:
            need = _unmet_need(key, variant, layers)
            if need is None:
                used.add(key)
            elif need:
                needs[key] = need
    for key, entry in changed.items():
        if key in needs and key not in used:
            yield key, f"{entry.where}: {key} has no effect without {needs[key]}"


def _changed_settings(variant: Variant, layers: Layers) -> dict[str, Entry]:
    """The settings that a row searches, or gives another value than their default."""
    entries = layers.entries
    given = layers.space_entries()
    for key in variant.settings:
        if key in entries:
            given.setdefault(key, entries[key])
    only_arguments = is_whole([*entries, *layers.space])
    config = variant.first_config()
    flat = config.flat()
    changed = {}
    for key, entry in given.items():
        if only_arguments and not entry.is_argument:
            continue
        if key in layers.space or look_up(flat, key) != _default(key, config):
            changed[key] = entry
    return changed


def _default(key: str, config: Config) -> Any:
    section, _, name = key.partition(".")
    schemas: dict[str, type[Settings]] = {
        "data": DataSettings,
        "train": TrainSettings,
        "model": find(config.model["name"]).settings,
    }
    if section not in schemas or name not in schemas[section].model_fields:
        return None
    return schemas[section].model_fields[name].default


def _unmet_need(key: str, variant: Variant, layers: Layers) -> str | None:
    """What the setting needs to have an effect in this row.

    It is `None` if the row uses the setting, and empty if its model has no such setting.
    """
    if setting_of(key) not in known_keys(layers):
        return ""
    data = variant.first_config().data
    if key == "data.folds" and variant.search is None:
        return "a search, whose trials it ranks. To train on the validation images, set data.refit"
    if key in _OF_OWN_FILES and not data.own_origins():
        return "images of your own"
    if key in layers.space and key not in variant.space:
        when = parse_conditions(domain_of(layers.space[key]))
        return describe_conditions(when) or NEEDS_A_KL
    if key == "train.target_error" and key in variant.space and data.match_on_test:
        return "data.match_on_test: false, as no trial is matched"
    need = ""
    for point in corners(variant.space):
        if key in variant.space and key not in point:
            continue
        config = variant.config(point)
        if config.uses(key):
            return None
        need = config.idle().get(key, need)
    if need or key.startswith("model."):
        return need
    return None


def idle_auto(rows: Sequence[tuple[Variant, Layers]]) -> Problems:
    entries = [layers.auto for _, layers in rows if layers.auto]
    if entries and not any(variant.search for variant, layers in rows if layers.auto):
        yield (
            "search.space",
            f"{entries[0].where}: search: auto has nothing to search, since a setting of a "
            "variant, the matrix or the command line is fixed",
        )


def empty_keys(entries: Sequence[Entry]) -> Problems:
    """Keys with no value at a file's top level, where there is nothing yet for them to unset."""
    has_auto = any(map(is_auto, entries))
    for entry in entries:
        if named_in_when(entry) or (has_auto and entry.key.startswith("search.space.")):
            continue
        is_field = entry.path[-1] in DOMAIN_KEYS or (entry.path[0] == "data" and entry.path[3:])
        if entry.value is None and entry.key.startswith(_UNSET_BY_NONE) and not is_field:
            yield entry.key, f"{entry.where}: {entry.key} has no value"


def idle_recipes(rows: Iterable[Layers]) -> Problems:
    """A recipe gives only defaults, so it is lost on a file that spells them out, like best.yaml.

    Such a file may name the recipe that it came from.
    """
    for layers in rows:
        entry = layers.space.get(_RECIPE, {}).get("values") or layers.entries.get(_RECIPE)
        if entry is None or not entry.value:
            continue
        known = known_keys(layers)
        given = layers.given_before(_RECIPE)
        for name in as_list(entry.value):
            keys = known & RECIPES.get(name, {}).keys()
            if not keys:
                keys = known & set().union(*RECIPES.values())
            if keys <= given:
                yield (
                    _RECIPE,
                    f"{entry.where}: the recipe {name} changes nothing, since a recipe gives only "
                    f"defaults and the study already sets {listed(sorted(keys))}",
                )
