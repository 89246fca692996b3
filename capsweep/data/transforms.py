"""Preparing and augmenting whole batches, on the device that holds them."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import resize, to_dtype


def prepare(pixels_BCHW: Tensor, size: int) -> Tensor:
    """Bytes or floats, to floats in [0, 1] at `size` × `size`, resized bilinearly."""
    if not pixels_BCHW.is_floating_point():
        pixels_BCHW = to_dtype(pixels_BCHW, torch.float32, scale=True)
    return resize(pixels_BCHW, [size, size], antialias=True)


def translate(images_BCHW: Tensor, offsets_B2: Tensor, limit: int) -> Tensor:
    """Move each image by whole pixels (down, right), at most `limit`; what comes in is black."""
    if limit == 0:
        return images_BCHW
    batch, _, height, width = images_BCHW.shape
    crops = F.pad(images_BCHW, [limit] * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = (limit - offsets_B2).unbind(1)
    return crops[torch.arange(batch, device=images_BCHW.device), :, top, left]
