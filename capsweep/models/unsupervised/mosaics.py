"""Laying images out as one picture. Shapes: N images, C channels, H and W their sides."""

import torch
from torch import Tensor
from torch.nn import functional as F

_COLUMNS = 16
_BORDER = 0.3
_HUES = ("E69F00", "56B4E9", "009E73", "F0E442", "0072B2", "D55E00", "CC79A7", "FFFFFF")


def palette(count: int) -> Tensor:
    """[count, 3]: Okabe and Ito's colours, with white for their black. Past eight they repeat."""
    return torch.tensor([[*bytes.fromhex(_HUES[n % len(_HUES)])] for n in range(count)]) / 255


def mosaic(*groups_NCHW: Tensor) -> Tensor:
    """[3, height, width], on the CPU. Each group starts a new row.

    Images that have neither one nor three channels are shown as their mean, in grey.
    """
    columns = min(_COLUMNS, max(map(len, groups_NCHW)))
    rows = []
    for group in groups_NCHW:
        tiles = group if group.shape[1] == 3 else group.mean(1, keepdim=True).expand(-1, 3, -1, -1)
        spare = -len(tiles) % columns
        tiles = F.pad(tiles.detach().cpu().clamp(0, 1), (1, 0, 1, 0, 0, 0, 0, spare), value=_BORDER)
        rows += [torch.cat(list(row), 2) for row in tiles.split(columns)]
    return F.pad(torch.cat(rows, 1), (0, 1, 0, 1), value=_BORDER)
