"""The literal form, in which every vote exists. Shapes are those of `base.py`.

It is the tests' oracle and the benchmark's baseline.
"""

import torch
from torch import Tensor

from capsweep.models.geometry import Window
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, VoteMoments, Votes


class FormedVotes(Votes):
    """The equations as they are written."""

    _formed: Tensor | None = None

    @property
    def formed_PKIJQRB(self) -> Tensor:
        if self._formed is None:
            poses_PKICRB = gather_windows(self.poses_HWICRB, self.window)
            votes = self.all_weights().mT.flatten(2, 3) @ poses_PKICRB.flatten(4)
            *_, parents, _, columns = self.weights_KIJCQ.shape
            self._formed = votes.view(*votes.shape[:3], parents, columns, *poses_PKICRB.shape[4:])
        return self._formed

    def add(self, offsets_NJD: Tensor) -> None:
        """To every vote, for N = K·I and D = Q·R. Axes of length one broadcast."""
        votes = self.formed_PKIJQRB
        _, places, parts, _, columns, rows, _ = votes.shape
        offsets = offsets_NJD.expand(places * parts, -1, -1).unflatten(2, (columns, rows))
        self._formed = votes + offsets.unflatten(0, (places, parts))[..., None]

    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        votes = self.formed_PKIJQRB
        support, share = self._shares(active_HWIB, z)
        mean = (share * votes).sum((1, 2))
        variance = (share * (votes - mean[:, None, None]).square()).sum((1, 2)) + VARIANCE_FLOOR
        return VoteMoments(support, mean, variance, variance.log().mean((2, 3)))

    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        support, share = self._shares(active_HWIB, z)
        return support, (share * self.formed_PKIJQRB).sum((1, 2))

    def agreement(self, targets_PJQRB: Tensor) -> Tensor:
        return (self.formed_PKIJQRB * targets_PJQRB[:, None, None]).sum((4, 5))

    def distance(self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor) -> Tensor:
        squares = (self.formed_PKIJQRB - centres_PJQRB[:, None, None]).square()
        return (squares * precisions_PJQRB[:, None, None]).sum((4, 5))

    def _shares(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        active_PKIB = gather_windows(active_HWIB, self.window)
        assigned_PKIJB = (z if z.ndim == 5 else z[..., None]) * active_PKIB[:, :, :, None]
        support_PJB = assigned_PKIJB.sum((1, 2))
        share_PKIJB = assigned_PKIJB / support_PJB[:, None, None].clamp_min(SUPPORT_FLOOR)
        return support_PJB, share_PKIJB[:, :, :, :, None, None]


def gather_windows(parts: Tensor, window: Window) -> Tensor:
    """[H, W, ...] to [P, K, ...]."""
    rows, columns = window.positions(parts.shape[:2])
    down = (rows - 1) * window.stride + 1
    across = (columns - 1) * window.stride + 1
    kernel_height, kernel_width = window.sides
    shifted = []
    for y in range(kernel_height):
        for x in range(kernel_width):
            shifted.append(parts[y : y + down : window.stride, x : x + across : window.stride])
    return torch.stack(shifted, dim=2).flatten(0, 1)
