"""The stacked capsule autoencoder of Kosiorek et al. 2019, section 2.

Shapes: B images, M parts, C channels, F special features, W pixels of a window, S an image's side.
"""

import math

import torch
from torch import Tensor, nn

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.base import LOG_ROOT_TWO_PI, PartBased, Terms, mosaic, palette
from capsweep.models.unsupervised.canvas import Canvas
from capsweep.models.unsupervised.constellations import Constellations, Explanation, jitter
from capsweep.models.unsupervised.encoder import PartEncoder
from capsweep.models.unsupervised.parameters import Shade, smudges
from capsweep.models.unsupervised.settings import ScaeSettings

_PRESENCE_GAIN = 4.0
_BACKGROUND_WEIGHT = 0.1
_LEAST_DENSITY = 1e-20  # for a pixel that no component explains


class Scae(PartBased):
    """A part autoencoder, and an object autoencoder of its parts. It has no prior, and no KL."""

    def __init__(self, shape: ImageShape, settings: ScaeSettings) -> None:
        super().__init__()
        settings.check_fit(shape)
        self.settings = settings
        parts, side, features = settings.parts, settings.template, settings.features
        self.encoder = PartEncoder(shape, settings, extras=1 + features)
        self.canvas = Canvas(shape.size, side, settings.window)
        self.alphas = Shade(smudges(parts, side))
        self.colours = Shade(torch.full((parts, shape.channels, side, side), 2.0))
        self.background = Shade(torch.full((shape.channels,), -5.0))
        self.tint = nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, shape.channels))
        self.constellations = Constellations(settings, features + shape.channels * side**2)

    def _infer_parts(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        poses_BM23, extras = self.encoder(images)
        logits_BM = extras[..., 0] * _PRESENCE_GAIN
        presences_BM = jitter(logits_BM, self.settings.presence_noise, self.training).sigmoid()
        return presences_BM, poses_BM23, extras[..., 1:]

    def _explain(
        self, presences_BM: Tensor, poses_BM23: Tensor, features_BMF: Tensor
    ) -> Explanation:
        """Only the special features carry gradients back from the objects to the parts."""
        looks = self.templates().detach().flatten(1).expand(len(presences_BM), -1, -1)
        descriptions = torch.cat([features_BMF, looks], 2)
        return self.constellations(presences_BM.detach(), poses_BM23.detach(), descriptions)

    def _components(
        self, presences_BM: Tensor, poses_BM23: Tensor, features_BMF: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Mixing weights [B, 1, M, W], means [B, C, M, W], and the pixels they are for."""
        patches = self.canvas.warp(torch.cat([self.alphas(), self.colours()], 1), poses_BM23)
        alphas_B1MW, colours_BCMW = patches.values_BCMW.tensor_split([1], 1)
        tints_BCM1 = (self.tint(features_BMF) + 2).sigmoid().mT[..., None]
        weights_B1MW = alphas_B1MW * presences_BM[:, None, :, None]
        return weights_B1MW, colours_BCMW * tints_BCM1, patches.pixels_BMW

    def _mix(
        self, weights_B1MW: Tensor, values_BCMW: Tensor, pixels_BMW: Tensor, behind: Tensor
    ) -> Tensor:
        """[B, C, S, S]: each pixel's weighted mean of the parts' values and the background's."""
        total_BCSS = self.canvas.add(weights_B1MW * values_BCMW, pixels_BMW)
        weight_B1SS = self.canvas.add(weights_B1MW, pixels_BMW)
        return (total_BCSS + _BACKGROUND_WEIGHT * behind) / (weight_B1SS + _BACKGROUND_WEIGHT)

    def terms(self, images: Tensor) -> Terms:
        """The image likelihood, a mixture of normals at each pixel; the rest is the penalty."""
        parts = self._infer_parts(images)
        weights_B1MW, means_BCMW, pixels_BMW = self._components(*parts)
        index = pixels_BMW.flatten(1)[:, None].expand(-1, images.shape[1], -1)
        seen_BCMW = images.flatten(2).gather(2, index).view(means_BCMW.shape)
        noise = self.settings.noise
        near_BCMW, behind_BCSS = (
            (errors * errors * (-0.5 / noise**2)).exp()
            for errors in (seen_BCMW - means_BCMW, images - self.background()[:, None, None])
        )
        density_BCSS = self._mix(weights_B1MW, near_BCMW, pixels_BMW, behind_BCSS)
        constant = images[0].numel() * (math.log(noise) + LOG_ROOT_TWO_PI)
        likelihood_B = (density_BCSS + _LEAST_DENSITY).log().sum((1, 2, 3)) - constant
        explanation = self._explain(*parts)
        penalty_B = self.constellations.penalty(explanation) - explanation.likelihood_B
        return Terms(likelihood_B, torch.zeros_like(likelihood_B), penalty_B)

    def latents(self, images: Tensor) -> dict[str, Tensor]:
        objects = self._explain(*self._infer_parts(images))
        return {
            "all": torch.cat([objects.presences_BK, objects.poses_BK23.flatten(1)], 1),
            "presences": objects.presences_BK,
        }

    def parts(self, images: Tensor) -> tuple[Tensor, Tensor]:
        presences_BM, poses_BM23, _ = self._infer_parts(images)
        return presences_BM, self.canvas.image_poses(poses_BM23)

    def templates(self) -> Tensor:
        return self.alphas() * self.colours()

    @torch.no_grad()
    def pictures(self, images: Tensor) -> dict[str, Tensor]:
        weights_B1MW, means_BCMW, pixels_BMW = self._components(*self._infer_parts(images))
        hues_M3 = palette(self.settings.parts).to(images)
        hued_B3MW = means_BCMW.mean(1, keepdim=True) * hues_M3.T[..., None]
        plain = self._mix(weights_B1MW, means_BCMW, pixels_BMW, self.background()[:, None, None])
        coloured = self._mix(weights_B1MW, hued_B3MW, pixels_BMW, images.new_zeros(()))
        templates = self.templates()
        return {
            "reconstructions": mosaic(images, plain, coloured),
            "templates": mosaic(templates, templates.mean(1, True) * hues_M3[..., None, None]),
        }
