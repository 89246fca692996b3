"""`train.decoys`: random blobs among the images, of which the model should be unsure.

This is the outlier exposure of Hendrycks et al. 2019, with outliers that need no data.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_CELLS = 5  # along a side, which sets the blobs' size
_SHARPNESS = 6.0


def with_decoys(images_BCHW: Tensor, share: float) -> Tensor:
    """The batch, then `share` times as many blobs, each within the range of one image."""
    if not share:
        return images_BCHW
    models = images_BCHW[: math.ceil(share * len(images_BCHW))]
    coarse = torch.randn_like(models[:, :1, :1, :1].expand(-1, -1, _CELLS, _CELLS))
    field = F.interpolate(coarse, models.shape[2:], mode="bicubic")
    brightness = 0.2 + 0.8 * torch.rand_like(models[:, :, :1, :1])
    lowest = models.amin((2, 3), keepdim=True)
    highest = models.amax((2, 3), keepdim=True)
    blobs = lowest + (highest - lowest) * brightness * (_SHARPNESS * field).sigmoid()
    return torch.cat([images_BCHW, blobs])


def sureness(logits: Tensor) -> Tensor:
    """Each decoy's KL from the uniform distribution to the predicted one."""
    return -logits.log_softmax(1).mean(1) - math.log(logits.shape[1])
