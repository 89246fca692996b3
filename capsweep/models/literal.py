"""Equation 12 of De Sousa Ribeiro et al. 2020 as it is written, with every vote formed.

This is the tests' oracle and the benchmark's baseline. Shapes are those of `moments.py`;
N stands for K and I together.
"""

import torch
from torch import Tensor, nn

from capsweep.models.geometry import Window
from capsweep.models.moments import SUPPORT_FLOOR, VARIANCE_FLOOR, Moments
from capsweep.models.routing import UncertainRouting


def literal_moments(
    active_HWIB: Tensor, poses_HWICRB: Tensor, z_PKIJ: Tensor, weights_KIJCQ: Tensor, window: Window
) -> Moments:
    """The same arguments and result as `vote_free_moments`."""
    active_PNB, poses_PNCRB = _windows(active_HWIB, window), _windows(poses_HWICRB, window)
    weights_NJCQ = weights_KIJCQ.expand(window.kernel**2, -1, -1, -1, -1).flatten(0, 1)
    pose, batch = poses_PNCRB.shape[-2:]

    votes = weights_NJCQ.mT.flatten(1, 2) @ poses_PNCRB.flatten(3)
    votes_PNJQRB = votes.view(*votes.shape[:2], -1, pose, pose, batch)
    assigned_PNJB = z_PKIJ.flatten(1, 2)[..., None] * active_PNB[:, :, None]
    support_PJB = assigned_PNJB.sum(1)
    share = (assigned_PNJB / support_PJB[:, None].clamp_min(SUPPORT_FLOOR))[:, :, :, None, None]
    mean = (share * votes_PNJQRB).sum(1)
    variance = (share * (votes_PNJQRB - mean[:, None]).square()).sum(1)
    return Moments(support_PJB, mean, variance + VARIANCE_FLOOR)


def use_literal_form(net: nn.Module) -> nn.Module:
    """Make every routing layer of `net` form its votes. Returns `net`."""
    for layer in net.modules():
        if isinstance(layer, UncertainRouting):
            layer.moments = literal_moments
    return net


def _windows(parts: Tensor, window: Window) -> Tensor:
    """[H, W, I, ...] to [P, N, ...]."""
    reach = (window.positions(len(parts)) - 1) * window.stride + 1
    shifted = [
        parts[y : y + reach : window.stride, x : x + reach : window.stride]
        for y in range(window.kernel)
        for x in range(window.kernel)
    ]
    return torch.cat(shifted, dim=2).flatten(0, 1)
