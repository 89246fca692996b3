"""The stacked capsule autoencoder of Kosiorek et al. 2019, section 2.

Its objects are encoded by the set transformer of Lee et al. 2019, with one head and members that
are partly present.

Shapes: B images, M parts, K objects, Q queries, F features, C channels, W pixels of a window,
S an image's side.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.base import (
    LOG_ROOT_TWO_PI,
    PartBased,
    Terms,
    Tied,
    mosaic,
    palette,
)
from capsweep.models.unsupervised.canvas import Canvas, Shade, smudges
from capsweep.models.unsupervised.encoder import PartEncoder
from capsweep.models.unsupervised.hierarchy import PACE, identity
from capsweep.models.unsupervised.settings import ScaeSettings

_PRESENCE_GAIN = 4.0
_DUMMY = math.log(0.01)  # the log-weight, and the log-density, of belonging to no object
_NARROWEST = 0.01
_GEOMETRY_GAIN = 0.1
_BACKGROUND_WEIGHT = 0.1
_LEAST_DENSITY = 1e-20  # for a pixel that no component explains


class Attention(nn.Module):
    """Lee et al.'s block: attention, then a feed-forward layer, each residual and normalised."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.first_norm = nn.LayerNorm(width)
        self.second_norm = nn.LayerNorm(width)

    def forward(self, queries_BQF: Tensor, members_BMF: Tensor, presences_BM: Tensor) -> Tensor:
        keys_BMF, values_BMF = self.key_value(members_BMF).chunk(2, 2)
        scores_BQM = self.query(queries_BQF) @ keys_BMF.mT * keys_BMF.shape[2] ** -0.5
        weights_BQM = (scores_BQM + (presences_BM[:, None] + 1e-6).log()).softmax(2)
        mixed_BQF = self.first_norm(queries_BQF + weights_BQM @ values_BMF)
        return self.second_norm(mixed_BQF + self.feed(mixed_BQF))


class SetTransformer(nn.Module):
    """Self-attention among the members, then pooling by one learned query for each output."""

    def __init__(self, inputs: int, width: int, layers: int, outputs: int, code: int) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(Attention(width) for _ in range(layers))
        self.widen = nn.Linear(width, code)
        self.queries_KF = nn.Parameter(torch.randn(outputs, code))
        self.pool = Attention(code)

    def forward(self, members_BMF: Tensor, presences_BM: Tensor) -> Tensor:
        """[B, K, code]."""
        members_BMF = self.embed(members_BMF)
        for layer in self.layers:
            members_BMF = layer(members_BMF, members_BMF, presences_BM)
        return self.pool(self.queries_KF[None], self.widen(members_BMF), presences_BM)


class Explanation(NamedTuple):
    """The objects, and how they account for the parts."""

    presences_BK: Tensor
    poses_BK23: Tensor
    likelihood_B: Tensor
    shares_BK: Tensor
    deformation_B: Tensor


class SeparateLinear(nn.Module):
    """One linear map for each object, from [K, B, inputs] to [K, B, outputs]."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, inputs, outputs) / math.sqrt(3 * inputs))
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, inputs_KBF: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs_KBF, self.weight)


def jitter(logits: Tensor, width: float, training: bool) -> Tensor:
    """Uniform noise of the given width, which drives presences towards 0 or 1."""
    return logits + (torch.rand_like(logits) - 0.5) * width if training else logits


class Constellations(nn.Module):
    """Encodes a set of parts as objects, each of which predicts the pose of every part."""

    def __init__(self, settings: ScaeSettings, described: int) -> None:
        super().__init__()
        self.settings = settings
        objects = settings.objects
        parts = settings.parts
        hidden = settings.object_hidden
        self.encoder = SetTransformer(
            7 + described, settings.set_width, settings.set_layers, objects, settings.code
        )
        self.hidden = SeparateLinear(objects, settings.code, hidden)
        self.object = SeparateLinear(objects, hidden, 7)
        self.bend = SeparateLinear(objects, hidden, 6 * parts)
        self.vote = SeparateLinear(objects, hidden, 2 * parts)
        self.relative = Tied(torch.eye(2, 3)[..., None].repeat(1, 1, parts), objects, 0.1, PACE)

    def forward(
        self, presences_BM: Tensor, poses_BM23: Tensor, descriptions_BMF: Tensor
    ) -> Explanation:
        """The part likelihood is a mixture over objects, weighted by each part's presence."""
        weights_BM11 = (presences_BM + 1e-6)[..., None, None]
        centre_B121 = (poses_BM23[..., 2:] * weights_BM11).sum(1, True) / weights_BM11.sum(1, True)
        centre_B123 = F.pad(centre_B121, (2, 0))
        poses_BM23 = poses_BM23 - centre_B123
        members = [poses_BM23.flatten(2), 1 - presences_BM[..., None], descriptions_BMF]
        codes_BKF = self.encoder(torch.cat(members, 2), presences_BM)
        hidden_KBF = self.hidden(codes_BKF.transpose(0, 1)).relu()

        logits_KB1, moves_KB6 = self.object(hidden_KBF).split([1, 6], 2)
        objects_KB23 = identity(moves_KB6) + _GEOMETRY_GAIN * moves_KB6.unflatten(2, (2, 3))
        bends_KB23M = self.bend(_GEOMETRY_GAIN * hidden_KBF).unflatten(2, (2, 3, -1))
        relative_KB23M = self.relative()[:, None] + bends_KB23M
        shifts_KB231 = F.pad(objects_KB23[..., 2:], (2, 0))[..., None]
        errors_KB23M = shifts_KB231 - poses_BM23.permute(0, 2, 3, 1).contiguous()
        for column, row in zip(objects_KB23.unbind(3), relative_KB23M.unbind(2), strict=False):
            errors_KB23M = errors_KB23M.addcmul(column[..., None, None], row[:, :, None])

        logits_KBM, spreads_KBM = self.vote(hidden_KBF).chunk(2, 2)
        spreads_KBM = F.softplus(spreads_KBM) + _NARROWEST
        squares_KBM = (errors_KB23M * errors_KB23M).sum((2, 3)) / spreads_KBM.square()
        density_KBM = -0.5 * squares_KBM - 6 * (spreads_KBM.log() + LOG_ROOT_TWO_PI)
        noise = self.settings.presence_noise
        log_object_KB1 = F.logsigmoid(jitter(logits_KB1, noise, self.training))
        log_part_KBM = F.logsigmoid(jitter(logits_KBM, noise, self.training))
        votes_KBM = log_object_KB1 + log_part_KBM
        prior_KBM = F.pad(votes_KBM, (0, 0, 0, 0, 0, 1), value=_DUMMY).log_softmax(0)
        joint_KBM = prior_KBM + F.pad(density_KBM, (0, 0, 0, 0, 0, 1), value=_DUMMY)
        return Explanation(
            presences_BK=votes_KBM.amax(2).exp().T,
            poses_BK23=objects_KB23.transpose(0, 1) + centre_B123,
            likelihood_B=(joint_KBM.logsumexp(0) * presences_BM).sum(1),
            shares_BK=(joint_KBM.softmax(0)[:-1] * presences_BM).sum(2).T,
            deformation_B=0.5 * (bends_KB23M * bends_KB23M).sum((2, 3, 4)).sum(0),
        )

    def penalty(self, explanation: Explanation) -> Tensor:
        """[B]: the prior and posterior sparsity losses, and the cost of deforming objects."""
        settings = self.settings
        presences_BK = explanation.presences_BK
        shares_BK = explanation.shares_BK
        active = min(settings.active_objects, settings.objects)
        uneven_K = presences_BK.mean(0) * settings.objects - active
        return (
            settings.prior_within * (presences_BK.sum(1) - active).square()
            + settings.prior_between * uneven_K.square().mean()
            + settings.posterior_within * _entropy(shares_BK)
            - settings.posterior_between * _entropy(shares_BK.sum(0))
            + settings.deformation * explanation.deformation_B
        )


def _entropy(amounts: Tensor) -> Tensor:
    shares = amounts / (amounts.sum(-1, keepdim=True) + 1e-6)
    return -(shares * (shares + 1e-8).log()).sum(-1)


class Scae(PartBased):
    """A part autoencoder, and an object autoencoder of its parts. It has no prior, and no KL."""

    def __init__(self, shape: ImageShape, settings: ScaeSettings) -> None:
        super().__init__()
        settings.check_fit(shape)
        self.settings = settings
        parts = settings.parts
        side = settings.template
        features = settings.features
        self.encoder = PartEncoder(shape, settings, extras=1 + features)
        self.canvas = Canvas(shape.height, side, settings.window)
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
        templates_BMF = self.templates().detach().flatten(1).expand(len(presences_BM), -1, -1)
        descriptions = torch.cat([features_BMF, templates_BMF], 2)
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
        part_errors = seen_BCMW - means_BCMW
        background_errors = images - self.background()[:, None, None]
        near_BCMW = (part_errors * part_errors * (-0.5 / noise**2)).exp()
        behind_BCSS = (background_errors * background_errors * (-0.5 / noise**2)).exp()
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
