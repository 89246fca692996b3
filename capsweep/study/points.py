"""Placing settings in a space: the study's own config, and the configs to try first."""

from collections.abc import Mapping
from typing import Any

from capsweep.errors import InputError
from capsweep.study.configs import make_config
from capsweep.study.dotted import look_up
from capsweep.study.keys import OWN_FUNCTIONS
from capsweep.study.space import Domain, active, first_point, parents_first

# The defaults of other settings depend on these, and those of the later ones on the earlier.
SET_DEFAULTS = (
    "model.name",
    "train.recipe",
    "train.optimizer",
    "model.weight_posterior",
    "model.stem",
    "data.size",
    "data.resize",
    "data.standardise",
    "data.train_size",
    *OWN_FUNCTIONS,
)


def own_values(
    settings: Mapping[str, Any], space: Mapping[str, Domain], chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """What each searched setting would be without the search, but for those that are `chosen`.

    A value may lie outside the space. A default is the one at the point that results, such as the
    learning rate of the model that is chosen.
    """
    values = dict(chosen)
    placed = dict(chosen)
    for key in sorted(parents_first(space), key=_place_among_defaults):
        if key not in values:
            values[key] = _own_value(key, settings, space, placed)
            placed[key] = space[key].nearest(values[key])
    return values


def moved_inside(space: Mapping[str, Domain], values: Mapping[str, Any]) -> dict[str, Any]:
    """The nearest point, with only the settings that exist there."""
    return active(space, {key: domain.nearest(values[key]) for key, domain in space.items()})


def _place_among_defaults(key: str) -> int:
    return SET_DEFAULTS.index(key) if key in SET_DEFAULTS else len(SET_DEFAULTS)


def _own_value(
    key: str, settings: Mapping[str, Any], space: Mapping[str, Domain], placed: dict[str, Any]
) -> Any:
    """`None` if it has none. A study need not be a valid config until its search has chosen."""
    for others in (placed, first_point(space) | placed):
        chosen = active(space, others)
        chosen.pop(key, None)
        try:
            return look_up(make_config({**settings, **chosen}).flat(), key)
        except InputError:
            continue
    return settings.get(key)
