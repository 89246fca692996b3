"""Canonicalisation: finding where an image lies and how it is turned, so as to undo that.

Shapes: B images, R rings, A angles, F angular frequencies, K prototypes. Places are (x, y), with y
down and the image's edges at -1 and 1.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.unsupervised.base import Accelerated

_RINGS, _ANGLES, _FREQUENCIES, _PROTOTYPES = 10, 64, 12, 128
_REACH = 1.9  # of the outermost ring, in root mean square distances from the centre of mass
_SHARPNESS = 40.0  # of a prototype's von Mises-Fisher distribution
_PACE = 30.0


def motions(shifts_B2: Tensor, angles_B: Tensor | None = None) -> Tensor:
    """[B, 2, 3] matrices that turn about the middle, and then shift."""
    x, y = shifts_B2.unbind(1)
    angles_B = torch.zeros_like(x) if angles_B is None else angles_B
    cos, sin = angles_B.cos(), angles_B.sin()
    return torch.stack([cos, -sin, x, sin, cos, y], 1).view(-1, 2, 3)


def resampled(images: Tensor, matrices_B23: Tensor) -> Tensor:
    """Each pixel takes the value at the place that its matrix maps it to."""
    places_S = _places(images)
    by_x, by_y, shift = matrices_B23[:, None, None].unbind(4)
    grid = by_x * places_S[:, None] + by_y * places_S[:, None, None] + shift
    return F.grid_sample(images, grid, align_corners=False)


def centre_of_mass(images: Tensor) -> tuple[Tensor, Tensor]:
    """[B, 2], and the root mean square distance from it, [B]. A black image has zeros.

    Negative pixels have no mass, so in a standardised image it is that of what is above the mean.
    """
    mass_BSS = images.mean(1).clamp_min(0)
    places_S = _places(images)
    along_B2S = torch.stack([mass_BSS.sum(1), mass_BSS.sum(2)], 1)
    along_B2S = along_B2S / (along_B2S.sum(2, keepdim=True) + 1e-6)
    centres_B2 = (along_B2S * places_S).sum(2)
    return centres_B2, (along_B2S * (places_S - centres_B2[..., None]).square()).sum((1, 2)).sqrt()


class Orientation(nn.Module):
    """A mixture of prototypes, each seen at every angle, as in Frey and Jojic 2003.

    It looks at rings about the centre of mass, where turning an image only shifts the angle.
    """

    circle_A2: Tensor
    radii_R: Tensor
    waves_AF: Tensor

    def __init__(self) -> None:
        super().__init__()
        angles_A = torch.arange(_ANGLES) * (2 * math.pi / _ANGLES)
        phases_AF = angles_A[:, None] * torch.arange(_FREQUENCIES)
        fixed = {
            "circle_A2": torch.stack([angles_A.cos(), angles_A.sin()], 1),
            "radii_R": (torch.arange(_RINGS) + 0.5) * (_REACH / _RINGS),
            "waves_AF": torch.cat([phases_AF.cos(), phases_AF.sin()], 1),
        }
        for name, tensor in fixed.items():
            self.register_buffer(name, tensor, persistent=False)
        self.prototypes = Accelerated(torch.randn(_FREQUENCIES, 2 * _RINGS, _PROTOTYPES), _PACE)
        self.turns = Accelerated(10 * angles_A.cos(), _PACE)  # logits of training images' angles

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The motions from canonical places to each image's; and [B], the mixture's loss.

        The loss knows how the training images are turned. The motions take no angle for likelier.
        """
        centres_B2, spreads_B = centre_of_mass(images)
        rings_BRA2 = spreads_B.view(-1, 1, 1, 1) * self.radii_R[:, None, None] * self.circle_A2
        grey = F.avg_pool2d(images.mean(1, keepdim=True), 3, 1, 1)
        rings_BRA = F.grid_sample(grey, rings_BRA2 + centres_B2[:, None, None], align_corners=False)
        fits_BA = self._fits(rings_BRA[:, 0])
        angles_B = fits_BA.argmax(1).to(images.dtype) * (2 * math.pi / _ANGLES)
        return motions(centres_B2, angles_B), -(fits_BA + self.turns().log_softmax(0)).logsumexp(1)

    def _fits(self, rings_BRA: Tensor) -> Tensor:
        """The log-likelihood at each angle. Correlating over angles is a product of spectra."""
        centred_BRA = rings_BRA - rings_BRA.mean((1, 2), keepdim=True)
        weighted_BRA = centred_BRA * self.radii_R[:, None].sqrt()
        spectra = F.normalize((weighted_BRA @ self.waves_AF).flatten(1))
        spectra_BRF = spectra.view(-1, _RINGS, 2 * _FREQUENCIES)
        cos_FBR, sin_FBR = spectra_BRF.permute(2, 0, 1).chunk(2)
        prototypes = self.prototypes()
        prototypes = prototypes * (_SHARPNESS * prototypes.square().sum((0, 1)).rsqrt())
        real_FBK = torch.cat([cos_FBR, sin_FBR], 2) @ prototypes
        imaginary_FBK = torch.cat([sin_FBR, -cos_FBR], 2) @ prototypes
        products_FBK = torch.cat([real_FBK, imaginary_FBK])
        return torch.tensordot(self.waves_AF, products_FBK, 1).logsumexp(2).T


def _places(images: Tensor) -> Tensor:
    size = images.shape[-1]
    return (2 * torch.arange(size, device=images.device, dtype=images.dtype) + 1) / size - 1
