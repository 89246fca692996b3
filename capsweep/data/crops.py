"""`data.crops`: several crops of each image, whose predictions are averaged."""

from dataclasses import dataclass

import torch
from torch import Tensor

from capsweep.data.preprocessing import Preprocessing
from capsweep.data.settings import DataSettings

# Down and right, in units of `data.shift`: the centre, the corners, then the middles of the sides.
_MOVES = ((0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1), (-1, 0), (0, -1), (0, 1), (1, 0))


@dataclass(frozen=True)
class SeveralCrops(Preprocessing):
    """For evaluation it gives [batch, crops, channels, height, width]."""

    crops: int = 1

    def plain(self, pixels_BCHW: Tensor, framed: bool = False) -> Tensor:
        """A `framed` image has nothing around it to crop from, and stays one image."""
        if framed:
            return super().plain(pixels_BCHW, framed)
        surroundings = self.with_margin(self._scaled(pixels_BCHW, self.resize))
        height, width = self.shape
        crops = []
        for down, right in _MOVES[: self.crops]:
            top = (1 + down) * self.shift
            left = (1 + right) * self.shift
            crop = surroundings[:, :, top : top + height, left : left + width]
            crops.append(self._after_crop(crop))
        return torch.stack(crops, dim=1)


def for_prediction(data: DataSettings, channels: int) -> Preprocessing:
    """The preparation of images whose class is predicted. `inference.over_crops` takes them."""
    preprocessing = Preprocessing.of(data, channels)
    if data.crops is None:
        return preprocessing
    return SeveralCrops(**vars(preprocessing), crops=data.crops)
