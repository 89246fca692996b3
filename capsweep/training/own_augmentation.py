"""`data.augment`: a user's function of a batch of training images.

It runs before the step, so a CUDA graph never holds it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsweep.data.preprocessing import Preprocessing
from capsweep.errors import InputError
from capsweep.study.keys import AUGMENT
from capsweep.study.own_functions import own_functions
from capsweep.study.schema import Config
from capsweep.training.seeding import seeded


@dataclass(frozen=True)
class OwnAugmentation:
    """It gets floats from 0 to 1, so it comes before standardising and our own augmentation."""

    path: str
    function: Callable[..., Any]
    preprocessing: Preprocessing

    @classmethod
    def of(cls, config: Config, preprocessing: Preprocessing) -> "OwnAugmentation | None":
        own = own_functions(config).get(AUGMENT)
        if own is None:
            return None
        return cls(own.sources.path, own.bound(config), preprocessing)

    @torch.no_grad()
    def __call__(self, pixels_BCHW: Tensor, seed: int) -> Tensor:
        images = self._as_it_takes_them(pixels_BCHW)
        with seeded(seed, images.device):
            changed = self.function(images.clone())
        if isinstance(changed, Tensor):
            if changed.shape == images.shape and changed.is_floating_point():
                return changed.to(images)
            got = f"{list(changed.shape)} of {changed.dtype}"
        else:
            got = type(changed).__name__
        raise InputError(
            f"the augmentation {self.path} should return a tensor of floats with the shape that it "
            f"was given, {list(images.shape)}, not {got}"
        )

    def _as_it_takes_them(self, pixels: Tensor) -> Tensor:
        if self.preprocessing.rotation:  # it comes before resizing, as for test images
            floats = pixels if pixels.is_floating_point() else pixels * (1 / 255)
            return self.preprocessing.with_channels(floats)
        return self.preprocessing.resized(pixels, self.preprocessing.resize)
