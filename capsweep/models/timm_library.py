"""What timm's stems and its whole networks share: names, downloads and input normalisation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from capsweep.errors import InputError, did_you_mean
from capsweep.formatting import one_line
from capsweep.models.settings import TIMM

_downloads = ContextVar("downloads", default=True)


@contextmanager
def without_pretrained_weights() -> Iterator[None]:
    """For building a model whose weights come from a checkpoint, or do not matter."""
    token = _downloads.set(False)
    try:
        yield
    finally:
        _downloads.reset(token)


def library_with(name: str, setting: str, pretrained: bool = True) -> Any:
    """timm, if it has this network. `setting` is the one that named it."""
    try:
        import timm
    except ImportError:
        raise InputError(f"{setting}: {TIMM}{name} needs timm: pip install timm") from None
    with_weights = timm.list_pretrained() + timm.list_models(pretrained=True, include_tags=False)
    if name in with_weights:
        return timm
    networks = timm.list_models()
    if name in networks and not pretrained:
        return timm
    if name in networks:
        problem = "has no pretrained weights for it."
        if setting == "model.name":
            problem += " Set model.pretrained: false"
    else:
        alike = [one for one in dict.fromkeys(networks + with_weights) if one[:3] == name[:3]]
        hint = did_you_mean(name, alike) or "timm.list_pretrained() gives the names."
        problem = f"has no such model. {hint}"
    raise InputError(f"{setting} is {TIMM}{name}, but timm {problem}")


def with_published_weights(timm: Any, name: str, **how: Any) -> Any:
    try:
        return timm.create_model(name, pretrained=_downloads.get(), **how)
    except Exception as error:  # the hub's client has many kinds
        raise InputError(
            f"cannot download the weights of {TIMM}{name} ({one_line(error, 200)}). Without a "
            "network, copy ~/.cache/huggingface from a machine that has run it"
        ) from None


def input_channels(channels: int) -> int:
    """Grey is repeated, so that the first convolution can stay as it was published."""
    return 3 if channels == 1 else channels


class Normalising(nn.Module):
    """Takes images in 0 to 1, and normalises them as a network's own training did."""

    mean: Tensor
    deviation: Tensor

    def normalise_as(self, network: Any, channels: int) -> None:
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(network.pretrained_cfg[key], dtype=torch.float32)
            if len(values) != channels:
                values = values.mean().repeat(channels)
            self.register_buffer(buffer, values.view(-1, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.deviation
        return images.contiguous(memory_format=torch.channels_last)
