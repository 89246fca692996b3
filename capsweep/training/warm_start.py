"""`train.init_from`: starting from the weights of an earlier model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsweep.errors import InputError
from capsweep.formatting import format_value
from capsweep.models import build
from capsweep.models.pretrained import without_pretrained_weights
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.schema import Config


def starting_weights(
    content: bytes, config: Config, channels: int, classes: list[str]
) -> dict[str, Tensor]:
    """A checkpoint's weights for this config. For other classes, the class layer's are left out.

    Raises `InputError` if any other weights do not fit.
    """
    earlier = Checkpoint.from_bytes(content)
    name = Path(config.train.init_from or "").name
    if earlier.config.model["name"] != config.model["name"]:
        raise InputError(
            f"train.init_from: {name} holds the model {earlier.config.model['name']}, "
            f"not {config.model['name']}"
        )
    ours = _shapes(config, channels, len(earlier.classes))
    theirs = {key: list(weights.shape) for key, weights in earlier.weights.items()}
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            raise InputError(
                f"train.init_from: {name} does not fit this model, since its {key} is "
                f"{theirs.get(key, 'absent')} and here {ours.get(key, 'absent')}. "
                + _differences(earlier.config, config)
            )
    if earlier.classes == classes:
        return dict(earlier.weights)
    # The class layer's weights are those whose shape depends on the number of classes.
    larger = _shapes(config, channels, len(earlier.classes) + 1)
    return {key: weights for key, weights in earlier.weights.items() if ours[key] == larger[key]}


def _differences(earlier: Config, config: Config) -> str:
    """The settings that may be to blame for weights that do not fit."""
    now = config.flat()
    other = []
    for key, value in earlier.flat().items():
        shapes_the_model = key == "data.size" or key.startswith("model.")
        if shapes_the_model and value != now.get(key):
            other.append(f"{key}={format_value(value)}")
    if other:
        return f"It was trained with {' '.join(other)}"
    return "It needs images with as many channels, and the same code for the model"


def _shapes(config: Config, channels: int, classes: int) -> dict[str, list[int]]:
    shape: dict[str, Any] = {"channels": channels, "size": config.data.size, "classes": classes}
    with torch.random.fork_rng([]), without_pretrained_weights():
        net = build(config.model["name"], **shape, **config.model_settings)
    return {key: list(weights.shape) for key, weights in net.state_dict().items()}
