"""A convolutional variational autoencoder (Kingma and Welling 2014), the baseline.

Shapes: B images, Z latent dimensions.
"""

import math

import torch
from torch import Tensor, nn

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.base import Terms, Unsupervised, mosaic, pixel_likelihood
from capsweep.models.unsupervised.canonical import centre_of_mass, motions, resampled
from capsweep.models.unsupervised.encoder import channels_last
from capsweep.models.unsupervised.settings import VaeSettings

_DARK = -2.0  # pixel logits start here, since most of an image is background


class Vae(Unsupervised):
    """Convolutions of stride 2 and a hidden layer, mirrored in the decoder."""

    def __init__(self, shape: ImageShape, settings: VaeSettings) -> None:
        super().__init__()
        settings.check_fit(shape)
        self.settings = settings
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        channels = shape.channels
        side = shape.height
        for width in settings.widths:
            down += [
                nn.Conv2d(channels, width, 4, 2, 1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
            ]
            grow = nn.ConvTranspose2d(width, channels, 4, 2, 1, output_padding=side % 2)
            up = [nn.BatchNorm2d(width), nn.ReLU(), grow, *up]
            channels = width
            side //= 2
        grid = (channels, side, side)
        hidden = settings.hidden
        self.encoder = nn.Sequential(
            *down,
            nn.Flatten(),
            nn.Linear(math.prod(grid), hidden, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Linear(hidden, 2 * settings.latent),
        )
        self.decoder = nn.Sequential(
            nn.Linear(settings.latent, hidden),
            nn.ReLU(),
            nn.Linear(hidden, math.prod(grid)),
            nn.Unflatten(1, grid),
            *up,
        )

    def _infer(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.settings.centre:
            images = resampled(images, motions(centre_of_mass(images)[0]))
        return self.encoder(channels_last(images)).chunk(2, 1)

    def _drawn_over(self, images: Tensor, codes_BZ: Tensor) -> Tensor:
        means = self.draw(codes_BZ)
        if not self.settings.centre:
            return means
        centres_B2, _ = centre_of_mass(images)
        return resampled(means, motions(-centres_B2))

    def terms(self, images: Tensor) -> Terms:
        """Equation 10, with normal pixels."""
        means_BZ, log_variances_BZ = self._infer(images)
        drawn_BZ = means_BZ + (0.5 * log_variances_BZ).exp() * torch.randn_like(means_BZ)
        kl_B = 0.5 * (means_BZ.square() + log_variances_BZ.exp() - log_variances_BZ - 1).sum(1)
        likelihood_B = pixel_likelihood(
            images, self._drawn_over(images, drawn_BZ), self.settings.noise
        )
        return Terms(likelihood_B, kl_B, torch.zeros_like(kl_B))

    def draw(self, codes_BZ: Tensor) -> Tensor:
        """The mean image of each code."""
        return (self.decoder(codes_BZ) + _DARK).sigmoid()

    def latents(self, images: Tensor) -> dict[str, Tensor]:
        return {"all": self._infer(images)[0]}

    @torch.no_grad()
    def pictures(self, images: Tensor) -> dict[str, Tensor]:
        means_BZ = self.latents(images)["all"]
        return {
            "reconstructions": mosaic(images, self._drawn_over(images, means_BZ)),
            "samples": mosaic(self.draw(torch.randn_like(means_BZ))),
        }
