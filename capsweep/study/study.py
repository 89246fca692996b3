"""A checked study and its variants."""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from capsweep.errors import InputError
from capsweep.metrics import own_directions
from capsweep.models import catalog
from capsweep.study.configs import make_config, setting_of
from capsweep.study.own_metrics import metric_sources
from capsweep.study.schema import CONFIG_SECTIONS, Config, Resources, SearchSettings
from capsweep.study.space import Domain
from capsweep.study.table_settings import TableChoices
from capsweep.user_code import Sources, import_own, is_installed

_MOST_COUNTED = 256  # points of a space, to see which are one config
_SET_DEFAULTS = (
    "model.name",
    "model.stem",
    "train.recipe",
    "data.size",
    "data.resize",
    "data.standardise",
    "data.train_size",
)


@dataclass(frozen=True)
class Variant:
    """One row of the table. It has a `search` exactly when its `space` is not empty."""

    name: str
    settings: Mapping[str, Any]  # by dotted name, as given
    space: Mapping[str, Domain]
    search: SearchSettings | None
    seeds: tuple[int, ...]
    resources: Resources

    def config(self, chosen: Mapping[str, Any]) -> Config:
        """The config at one point of the space. A choice that has no effect there is not in it."""
        config = make_config({**self.settings, **chosen})
        idle = config.idle().keys() & chosen.keys() if chosen else None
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
        """The user's own, of which the study does not say whether lower or higher is better."""
        search = self.search
        if search is None:
            return []
        own = {f"val_{name}" for name in search.directions}
        return [name for name in search.objective if name in own and not search.direction(name)]

    def first_config(self) -> Config:
        return self.config({key: domain.extremes()[0] for key, domain in self.space.items()})

    @property
    def starting_points(self) -> list[str]:
        """The paths that `train.init_from` names, set or searched."""
        searched = self.space.get("train.init_from")
        paths = searched.extremes() if searched else [self.settings.get("train.init_from")]
        return [path for path in paths if path]

    @property
    def model_names(self) -> Sequence[str]:
        searched = self.space.get("model.name")
        return searched.extremes() if searched else [self.first_config().model["name"]]

    def own_models(self) -> dict[str, Sources]:
        """The sources of the user's own models and stems that this variant can train."""
        names, searched = self.model_names, self.space.get("model.stem")
        stems = searched.extremes() if searched else [self.settings.get("model.stem")]
        models = ({"name": name, "stem": str(stem or "")} for name in names for stem in stems)
        return {path: own for model in models for path, own in catalog.own_sources(model).items()}

    @property
    def most_runs(self) -> int:
        """The number of runs, unless too few trials finish to fill the finalists."""
        if self.search is None:
            return len(self.seeds)
        finalists = min(self.search.finalists, self.trials)
        each = len(self.search.trial_seeds)
        extra = finalists * (len(self.search.all_seeds) - each) if finalists > 1 else 0
        return self.trials * each + extra + len(self.seeds)

    @cached_property
    def space_size(self) -> float:
        """The number of configs in the space; infinite if a continuous setting has an effect."""
        axes = {key: domain.values or domain.extremes() for key, domain in self.space.items()}
        continuous = [key for key, domain in self.space.items() if domain.values is None]
        points = math.prod(map(len, axes.values()))
        if points > _MOST_COUNTED:
            return math.inf if continuous else points
        identities = set()
        for values in itertools.product(*axes.values()):
            with suppress(InputError):  # not every point of a space is a valid config
                config = self.config(dict(zip(axes, values, strict=True)))
                if any(map(config.uses, continuous)):
                    return math.inf
                identities.add(config.identity())
        return len(identities)

    @property
    def trials(self) -> int:
        """The search's budget, or as much of it as the space can use."""
        return int(min(self.search.trials, self.space_size)) if self.search else 0

    def to_tree(self) -> dict[str, Any]:
        """As a study file would give it, with every default filled in."""
        tree = self.first_config().model_dump(mode="json")
        self._drop_what_follows_the_search(tree)
        if "model.name" in self.space:  # the defaults differ from model to model
            tree["model"] = {}
        for key, value in self.settings.items():
            section, _, name = key.partition(".")
            if setting_of(key) in self.space or (section == "model" and "model.name" in self.space):
                tree[section][name] = value
        for key in self.space:
            section, _, name = key.partition(".")
            tree[section].pop(name, None)
        tree |= {"seeds": list(self.seeds), "resources": self.resources.to_tree()}
        if self.search:
            space = {key: domain.to_tree() for key, domain in self.space.items()}
            tree["search"] = self.search.model_dump(mode="json") | {"space": space}
        return tree

    def _drop_what_follows_the_search(self, tree: dict[str, Any]) -> None:
        """A default may depend on a searched setting, as the learning rate does on the model."""
        first = {key: domain.extremes()[0] for key, domain in self.space.items()}
        named = {setting_of(key) for key in self.space}
        for key in self.space.keys() & _SET_DEFAULTS:
            for value in self.space[key].extremes():
                other = self.config(first | {key: value}).model_dump(mode="json")
                for section, values in ((name, tree[name]) for name in CONFIG_SECTIONS):
                    for name in [n for n in values if values[n] != other[section].get(n)]:
                        if f"{section}.{name}" not in named:
                            del values[name]


@dataclass(frozen=True)
class Study:
    """One file, one MLflow experiment, one folder of results."""

    name: str
    variants: tuple[Variant, ...]
    table: TableChoices = field(default_factory=TableChoices)
    in_vain: Mapping[str, str] = field(default_factory=dict)  # by setting, why no row uses it

    def own_sources(self) -> list[Sources]:
        """Of the user's own models, metrics and torch data sets."""
        models = {own for variant in self.variants for own in variant.own_models().values()}
        configs = [variant.first_config() for variant in self.variants]
        models |= {own for config in configs for own in metric_sources(config).values()}
        data = [config.data for config in configs]
        origins = (one for some in data for one in (some, some.ood, *some.tests.values()) if one)
        imported = {one.name for one in origins if one.name and not one.named}
        return list(models | {import_own(path, "data set")[1] for path in imported})

    def model_folders(self) -> list[str]:
        """Where the user's own models lie, unless they are installed."""
        return sorted({str(own.root) for own in self.own_sources() if not is_installed(own.root)})

    def to_tree(self) -> dict[str, Any]:
        variants = {variant.name: variant.to_tree() for variant in self.variants}
        table = {"table": tree} if (tree := self.table.to_tree()) else {}
        return study_tree(self.name, variants, self.model_folders()) | table


def study_tree(
    name: str, variants: Mapping[str, dict[str, Any]], model_folders: list[str]
) -> dict[str, Any]:
    """A study file's content. A lone variant that has the study's name needs no section."""
    top = {"name": name, **({"model_folders": model_folders} if model_folders else {})}
    return top | (variants[name] if list(variants) == [name] else {"variants": dict(variants)})
