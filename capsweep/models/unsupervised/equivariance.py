"""Whether parts move with the image, and whether their templates have a pose at all.

Shapes: B images, M parts, C channels, T a template's side.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from capsweep.models.unsupervised.base import PartBased

_ANGLES = (15, 45, 90)
_SHIFT = (2, 2)  # pixels right and down: half the encoder's stride, where it is least exact
_BATCH = 256
_TINY = 1e-12


@torch.no_grad()
def equivariance(net: PartBased, images: Tensor) -> dict[str, float]:
    """The measures of docs/generative.md, taken in evaluation mode.

    A measure of poses is NaN if no part is present both before and after.
    """
    was_training = net.training
    net.eval()
    try:
        return _measure(net, images)
    finally:
        net.train(was_training)


def _measure(net: PartBased, images: Tensor) -> dict[str, float]:
    size = images.shape[-1]
    presences_BM, poses_BM23 = _parts(net, images)
    motions = {f"turn{degrees}": _rotation(degrees) for degrees in _ANGLES}
    motions["shift"] = torch.tensor([[1, 0, 2 * _SHIFT[0] / size], [0, 1, 2 * _SHIFT[1] / size]])
    measures = {}
    for name, motion in motions.items():
        motion_23 = motion.to(images)
        after_BM, moved_BM23 = _parts(net, _move(images, motion_23))
        both_BM = torch.minimum(presences_BM, after_BM)
        either = torch.maximum(presences_BM, after_BM).sum()
        expected_BM23 = motion_23[:, :2] @ poses_BM23 + F.pad(motion_23[:, 2:], (2, 0))
        missed = (both_BM * _distance(moved_BM23, expected_BM23)).sum()
        if_still = (both_BM * _distance(poses_BM23, expected_BM23)).sum()
        measures[f"{name}_parts_kept"] = float(both_BM.sum() / either)
        measures[f"{name}_pose_followed"] = float(1 - missed / if_still)
    measures["template_symmetry"] = _symmetry(net.templates(), presences_BM.mean(0))
    return measures


def _parts(net: PartBased, images: Tensor) -> tuple[Tensor, Tensor]:
    presences, poses = zip(*map(net.parts, images.split(_BATCH)), strict=True)
    return torch.cat(presences), torch.cat(poses)


def _rotation(degrees: float) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return torch.tensor([[cos, -sin, 0], [sin, cos, 0]])


def _move(images: Tensor, motion_23: Tensor) -> Tensor:
    """Carry what lies at p to `motion` p. The motion is rigid, so its inverse is its transpose."""
    back_22 = motion_23[:, :2].T
    inverse_23 = torch.cat([back_22, -back_22 @ motion_23[:, 2:]], 1)
    grid = F.affine_grid(inverse_23.expand(len(images), 2, 3), list(images.shape), False)
    return F.grid_sample(images, grid, align_corners=False)


def _distance(first_BM23: Tensor, second_BM23: Tensor) -> Tensor:
    """The root mean square, over a template's area, of how far apart two poses put a point."""
    moments_3 = first_BM23.new_tensor([1 / 3, 1 / 3, 1])
    return ((first_BM23 - second_BM23).square() * moments_3).sum((2, 3)).sqrt()


def _symmetry(templates_MCTT: Tensor, use_M: Tensor) -> float:
    """Each template's best cosine with itself turned about its centre of mass, averaged by use."""
    side = templates_MCTT.shape[-1]
    padded = F.pad(templates_MCTT, (side // 2,) * 4)
    mass_MTT = padded.sum(1) / (padded.sum((1, 2, 3))[:, None, None] + _TINY)
    span = padded.shape[-1]
    places_T = (2 * torch.arange(span).to(padded) + 1) / span - 1
    centres_M2 = torch.stack([mass_MTT.sum(1) @ places_T, mass_MTT.sum(2) @ places_T], 1)
    centres_M21 = centres_M2[..., None]
    cosines = []
    for degrees in (90, 120, 180):
        turn_22 = _rotation(degrees)[:, :2].to(padded)
        about_M23 = torch.cat(
            [turn_22.expand(len(padded), 2, 2), centres_M21 - turn_22 @ centres_M21], 2
        )
        grid = F.affine_grid(about_M23, list(padded.shape), False)
        turned = F.grid_sample(padded, grid, align_corners=False)
        cosines.append(F.cosine_similarity(padded.flatten(1), turned.flatten(1)))
    return float(torch.stack(cosines).amax(0) @ use_M / use_M.sum())
