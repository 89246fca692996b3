"""Settings of `model.name: timm:NAME`. They need neither torch nor timm."""

from collections.abc import Iterator, Mapping
from typing import Any

from capsweep.models.settings import ModelSettings

FINE_TUNING_LR = 3e-4
_HEAD_LR = 3e-3
_FROM_SCRATCH_LR = 1e-3
_HIGHEST_SAFE_LR = 2e-3


class TimmSettings(ModelSettings):
    #: Start from the published weights, which each training machine downloads once.
    pretrained: bool = True
    #: Train only the last layer. The other weights and the batch statistics stay as they are.
    frozen: bool = False


def timm_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For these settings by dotted name. A rate that suits capsules erases what was pretrained."""
    own = {}
    for name in TimmSettings.model_fields:
        if f"model.{name}" in settings:
            own[name] = settings[f"model.{name}"]
    try:
        model = TimmSettings.model_validate(own)
    except ValueError:  # it is reported with the other settings
        return {}
    defaults: dict[str, Any] = {"train.optimizer": "adamw", "train.lr": _FROM_SCRATCH_LR}
    if model.pretrained:
        defaults |= {"train.lr": FINE_TUNING_LR, "data.standardise": False}
    if model.frozen:
        defaults["train.lr"] = _HEAD_LR
    return defaults


def warnings_on_tuning(settings: Mapping[str, Any]) -> Iterator[str]:
    """For a config by dotted name. A study's own `train.lr` is often meant for its other rows."""
    is_tuned = settings["model.pretrained"] and not settings["model.frozen"]
    lr = settings["train.lr"]
    if is_tuned and settings["train.optimizer"] != "sgd" and lr > _HIGHEST_SAFE_LR:
        yield (
            f"Warning: a train.lr of {lr:g} may erase what {settings['model.name']} was pretrained "
            f"to see. Give its row a lower one; the default is {FINE_TUNING_LR:g}"
        )
