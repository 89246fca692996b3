"""A checked study and its variants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from capsweep.errors import InputError
from capsweep.metrics import own_directions
from capsweep.models import catalog
from capsweep.study.configs import make_config
from capsweep.study.dotted import look_up
from capsweep.study.folds import with_folds_joined
from capsweep.study.keys import CONFIG_SECTIONS, OWN_FUNCTIONS, chooser_of, setting_of
from capsweep.study.own_functions import OwnFunction, find_function
from capsweep.study.own_metrics import metric_sources
from capsweep.study.points import SET_DEFAULTS, moved_inside, own_values
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.study.search_settings import SearchSettings
from capsweep.study.space import (
    Domain,
    active,
    corners,
    count_points,
    every_point,
    first_point,
)
from capsweep.study.table_settings import TableChoices
from capsweep.user_code import Sources, import_own, is_installed

_MOST_COUNTED = 256  # points of a space, to see which are one config


@dataclass(frozen=True)
class Variant:
    """One row of the table. It has a `search` exactly when its `space` is not empty."""

    name: str
    settings: Mapping[str, Any]  # by dotted name, as given
    space: Mapping[str, Domain]
    search: SearchSettings | None
    seeds: tuple[int, ...]
    resources: Resources
    starts: tuple[dict[str, Any], ...] = ()  # `search.start`, as points of the space
    names_no_recipe: bool = False  # so its settings have the default one

    def config(self, chosen: Mapping[str, Any]) -> Config:
        """The config at one point of the space. A choice that has no effect there is not in it."""
        chosen = active(self.space, chosen)
        config = make_config({**self.settings, **chosen})
        if not chosen:
            return config
        idle = config.idle().keys() & chosen.keys()
        if not idle:
            return config
        used = {key: value for key, value in chosen.items() if key not in idle}
        return make_config({**self.settings, **used})

    def with_settings(self, settings: Mapping[str, Any]) -> "Variant":
        changed = replace(self, settings={**self.settings, **settings})
        if self.search is None:
            return changed
        directions = own_directions(changed.first_config().metric_entries())
        return replace(changed, search=self.search.model_copy(update={"directions": directions}))

    def undirected_objectives(self) -> list[str]:
        """The objectives that are a user's metrics, and that the study gives no direction."""
        search = self.search
        if search is None:
            return []
        undirected = []
        for name in search.objective:
            is_own = name.startswith("val_") and name.removeprefix("val_") in search.directions
            if is_own and not search.direction(name):
                undirected.append(name)
        return undirected

    def first_config(self) -> Config:
        return self.config(first_point(self.space))

    @cached_property
    def _own_values(self) -> dict[str, Any]:
        return own_values(self.settings, self.space, {})

    def own_point(self) -> dict[str, Any]:
        """The config that the study would train without its search, moved into the space."""
        return moved_inside(self.space, self._own_values)

    @property
    def own_config_is_outside(self) -> list[str]:
        """The settings that `own_point` had to move, but for those with no effect there."""
        point = self.own_point()
        moved = [key for key, value in point.items() if value != self._own_values[key]]
        try:
            config = self.config(point)
        except InputError:  # not every point of a space is a valid config
            return moved
        return [key for key in moved if config.uses(key)]

    def point_near(self, config: Config) -> dict[str, Any]:
        """Any config's values of the searched settings, moved into the space.

        For a setting that its model lacks, it has the study's own value.
        """
        flat = config.completed().flat()
        chosen = {}
        for key, domain in self.space.items():
            value = look_up(flat, key)
            if key in flat or value is not None:
                chosen[key] = domain.nearest(value)
        return moved_inside(self.space, own_values(self.settings, self.space, chosen))

    def _values_of(self, key: str) -> Sequence[Any]:
        """The values that are searched, and the one that is set for where none is."""
        if key not in self.space:
            return [self.settings.get(key)]
        if self.space[key].when:
            return [*self.space[key].extremes(), self.settings.get(key)]
        return self.space[key].extremes()

    @property
    def starting_points(self) -> list[str]:
        """The paths that `train.init_from` names, set or searched."""
        return [path for path in self._values_of("train.init_from") if path]

    @property
    def model_names(self) -> Sequence[str]:
        searched = self.space.get("model.name")
        return searched.extremes() if searched else [self.first_config().model["name"]]

    def own_models(self) -> dict[str, Sources]:
        """The sources of the user's own models and stems that this variant can train."""
        sources = {}
        for name in self.model_names:
            for stem in self._values_of("model.stem"):
                sources.update(catalog.own_sources({"name": name, "stem": str(stem or "")}))
        return sources

    def own_functions(self) -> list[OwnFunction]:
        """The user's losses and augmentations that this variant can train with."""
        functions = []
        for key in OWN_FUNCTIONS:
            functions += [find_function(key, path) for path in self._values_of(key) if path]
        return functions

    def own_code(self) -> dict[str, Sources]:
        """By import path, all the user's code that training runs: models, losses, augmentations."""
        sources = self.own_models()
        for own in self.own_functions():
            sources[own.sources.path] = own.sources
        return sources

    @cached_property
    def space_size(self) -> float:
        """The number of configs in the space; infinite if a continuous setting has an effect."""
        axes = {}
        continuous = []
        for key, domain in self.space.items():
            axes[key] = domain.values or domain.extremes()
            if domain.values is None:
                continuous.append(key)
        points = count_points(self.space, axes)
        if points > _MOST_COUNTED:
            return math.inf if continuous else points
        identities = set()
        for point in every_point(self.space, axes):
            try:
                config = self.config(point)
            except InputError:  # not every point of a space is a valid config
                continue
            if any(config.uses(key) for key in continuous if key in point):
                return math.inf
            identities.add(config.identity())
        return len(identities)

    @property
    def trials(self) -> int | None:
        """The most configs that the search and its space allow; `None` if neither has a limit."""
        if self.search is None:
            return 0
        most = min(self.search.most_trials or math.inf, self.space_size)
        return None if most == math.inf else int(most)

    def to_tree(self) -> dict[str, Any]:
        """As a study file would give it, with every default filled in."""
        tree = self.first_config().model_dump(mode="json")
        self._drop_dependent_defaults(tree)
        if "model.name" in self.space:  # the defaults differ from model to model
            tree["model"] = {}
        for key, value in self.settings.items():
            section, _, name = key.partition(".")
            if setting_of(key) in self.space or chooser_of(key) in self.space:
                tree[section][name] = value
        for key in self.space:
            section, _, name = key.partition(".")
            tree[section].pop(name, None)
        if self._needs_own_values():
            self._add_own_values(tree)
        tree["seeds"] = list(self.seeds)
        tree["resources"] = self.resources.to_tree()
        if self.search:
            space = {key: domain.to_tree() for key, domain in self.space.items()}
            tree["search"] = self.search.model_dump(mode="json") | {"space": space}
        if self.starts:
            tree["search"]["start"] = [dict(point) for point in self.starts]
        return tree

    def _needs_own_values(self) -> bool:
        """Whether the values that the study sets matter, though it also searches these settings."""
        if self.search is None:
            return False
        if self.starts or any(domain.when for domain in self.space.values()):
            return True
        return self.search.by_curves

    def _add_own_values(self, tree: dict[str, Any]) -> None:
        for key in self.space:
            section, name, *index = key.split(".")
            items = tree[section].get(name)
            is_filled_in = chooser_of(key) not in self.space
            if index and is_filled_in and setting_of(key) not in self.space and items:
                if self._own_values[key] is not None:
                    items[int(index[0])] = self._own_values[key]
            elif key in self.settings:
                tree[section][key.partition(".")[2]] = self.settings[key]

    def _drop_dependent_defaults(self, tree: dict[str, Any]) -> None:
        """A default may depend on a searched setting, as the learning rate does on the model."""
        searched = {setting_of(key) for key in self.space}
        for point in self._points_with_other_defaults():
            other = self.config(point).model_dump(mode="json")
            for section in CONFIG_SECTIONS:
                for name, own in list(tree[section].items()):
                    if own != other[section].get(name) and f"{section}.{name}" not in searched:
                        del tree[section][name]

    def _points_with_other_defaults(self) -> list[dict[str, Any]]:
        if self.space.keys().isdisjoint(SET_DEFAULTS):
            return []
        points: dict[str, dict[str, Any]] = {}
        for point in corners(self.space):
            deciding = {key: point[key] for key in SET_DEFAULTS if key in point}
            points.setdefault(repr(deciding), point)
        return list(points.values())


@dataclass(frozen=True)
class Study:
    """One file, one MLflow experiment, one folder of results."""

    name: str
    variants: tuple[Variant, ...]
    table: TableChoices = field(default_factory=TableChoices)
    in_vain: Mapping[str, str] = field(default_factory=dict)  # by setting, why no row uses it

    def own_sources(self) -> list[Sources]:
        """The source files of the user's own models, functions, metrics and torch data sets."""
        sources: set[Sources] = set()
        datasets = set()
        for variant in self.variants:
            config = variant.first_config()
            sources.update(variant.own_code().values())
            sources.update(metric_sources(config).values())
            for origin in config.data.origins():
                if origin.name and not origin.named:
                    datasets.add(origin.name)
        for path in datasets:
            sources.add(import_own(path, "data set")[1])
        return list(sources)

    def model_folders(self) -> list[str]:
        """Where the user's own models lie, unless they are installed."""
        folders = set()
        for sources in self.own_sources():
            if not is_installed(sources.root):
                folders.add(str(sources.root))
        return sorted(folders)

    def to_tree(self) -> dict[str, Any]:
        variants = {variant.name: variant.to_tree() for variant in self.variants}
        tree = study_tree(self.name, variants, self.model_folders())
        table = self.table.to_tree()
        if table:
            tree["table"] = table
        return tree


def study_tree(
    name: str, variants: Mapping[str, dict[str, Any]], model_folders: list[str]
) -> dict[str, Any]:
    """A study file's content. A lone variant that has the study's name needs no section."""
    variants = with_folds_joined(variants)
    tree: dict[str, Any] = {"name": name}
    if model_folders:
        tree["model_folders"] = model_folders
    if list(variants) == [name]:
        tree.update(variants[name])
    else:
        tree["variants"] = dict(variants)
    return tree
