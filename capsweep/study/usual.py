"""`search: auto`: the usual space of a shipped model, around the study's own config.

A model gets each of the settings below that it has, and that has an effect.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capsweep.models import catalog
from capsweep.study.configs import make_config
from capsweep.study.keys import setting_of
from capsweep.study.schema import Config
from capsweep.study.sections import SettingError
from capsweep.study.train_settings import TrainSettings

Fields = dict[str, Any]  # low, high and so on, as in a study file

# Each is widened to hold the study's own value.
_RANGES: dict[str, Fields] = {
    "model.concentration": {"low": 0.1, "high": 100.0, "log": True},
    "train.beta": {"low": 1e-3, "high": 10.0, "log": True},
    "model.iterations": {"low": 1, "high": 4},
    "model.dropout": {"low": 0.0, "high": 0.7},
}
# From the study's own value divided by this, to that value times this.
_FACTORS = {"model.inverse_temperature": 10, "model.noise": 2}
# A model has no more parameters for a smaller one of these.
_SIZES = ("model.widths", "model.filters", "model.base_filters", "model.hidden", "model.latent")
_KEYS = (*_RANGES, *_FACTORS, "train.lr", *_SIZES)


def usual_space(
    settings: Mapping[str, Any], names: Sequence[Any], capped: bool
) -> dict[str, Fields]:
    """The space for these models. A setting that only some of them have gets a `when`.

    No model is larger than the study's own, unless `search.max_params` has them `capped`.
    """
    space: dict[str, Fields] = {}
    owners: dict[str, list[str]] = {}
    for name in names:
        if catalog.shipped(name) is None:
            raise SettingError(
                "search.space",
                f"search: auto knows only the shipped models, not {name}; list its settings under "
                "search.space, such as train.lr: {low: 1e-4, high: 0.1, log: true}",
            )
        config = make_config({**settings, "model.name": name})
        for key, fields in _usual_settings(config, capped):
            space[key] = _joined(space.get(key, fields), fields)
            owners.setdefault(key, []).append(name)
    for key, fields in space.items():
        if len(owners[key]) < len(names):
            fields["when.model.name"] = owners[key]
    return space


def is_a_usual_size(key: str, fields: Fields) -> bool:
    """Whether this is the range that ends at the study's own size, so that no model is larger."""
    if setting_of(key) not in _SIZES or "high" not in fields:
        return False
    usual = _size_range(fields["high"], capped=False)
    return all(fields.get(name) == value for name, value in usual.items())


def _usual_settings(config: Config, capped: bool) -> Iterator[tuple[str, Fields]]:
    flat = config.flat()
    for setting in _KEYS:
        if setting not in flat or not config.uses(setting):
            continue
        if setting in _SIZES and config.train.init_from:  # its weights fit only one size
            continue
        own_values = {setting: flat[setting]}
        if isinstance(flat[setting], list):
            own_values = {f"{setting}.{index}": own for index, own in enumerate(flat[setting])}
        for key, own in own_values.items():
            fields = _range(setting, own, config, capped)
            if fields and fields["low"] < fields["high"] and config.uses(key):
                yield key, fields


def _range(setting: str, own: Any, config: Config, capped: bool) -> Fields | None:
    """`None` for a setting that the study has switched off, such as a β of 0."""
    if own == 0 and setting != "model.dropout":
        return None
    if setting in _RANGES:
        return _joined(_RANGES[setting], {"low": own, "high": own})
    if setting in _FACTORS:
        return _log_range(own / _FACTORS[setting], own * _FACTORS[setting])
    if setting in _SIZES:
        return _size_range(own, capped)
    model = catalog.find(config.model["name"])
    default = model.train.get("lr", TrainSettings().lr)
    default = model.over_recipes(config.flat()).get("train.lr", default)
    return _log_range(min(default / 10, own / 3), 3 * max(default, own))


def _log_range(low: float, high: float) -> Fields:
    return {"low": float(f"{low:.2g}"), "high": float(f"{high:.2g}"), "log": True}


def _size_range(own: int, capped: bool) -> Fields:
    """In quarters: from a half to the whole, or under a cap from a quarter to twice as much."""
    step = max(own // 4, 1)
    steps_down = min(3 if capped else 2, own - 1)
    steps_up = own // step if capped else 0
    return {"low": own - steps_down * step, "high": own + steps_up * step, "step": step}


def _joined(one: Fields, other: Fields) -> Fields:
    """A range that holds both."""
    joined = one | {"low": min(one["low"], other["low"]), "high": max(one["high"], other["high"])}
    if "step" in one:
        joined["step"] = math.gcd(one["step"], other["step"], one["low"] - other["low"])
    return joined
