"""The model of "Are capsules a good idea? A generative perspective", trained on its ELBO.

Shapes: B images, M parts, K parents. Lists of levels run from the parts upwards.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.base import PartBased, Terms, mosaic, palette, pixel_likelihood
from capsweep.models.unsupervised.canonical import Orientation, resampled
from capsweep.models.unsupervised.canvas import Canvas, Shade, smudges
from capsweep.models.unsupervised.encoder import PartEncoder
from capsweep.models.unsupervised.hierarchy import Belief, Level, Objects, Voting
from capsweep.models.unsupervised.settings import GenerativeSettings
from capsweep.models.unsupervised.single_object import SingleObject

_PRESENCE_GAIN = 4.0
_SAMPLED = ((False, 1), (True, 1), (True, 0.5))  # the rows of the picture: `lone` and `spread`
_WIDEST_POSTERIOR = 0.2  # of a part's pose; wider ones often draw flat poses


class GenerativeCapsules(PartBased):
    """Objects place parts, and parts draw templates.

    Training mode relaxes the parts' presences where they draw. Evaluation mode does not, so its
    terms are an unbiased estimate of the ELBO.
    """

    def __init__(self, shape: ImageShape, settings: GenerativeSettings) -> None:
        super().__init__()
        settings.check_fit(shape)
        self.settings = settings
        counts = [settings.parts, *settings.middle, settings.objects]
        self.encoder = PartEncoder(shape, settings, extras=7)
        self.votings = nn.ModuleList(Voting() for _ in counts[1:])
        self.objects = Objects(settings.objects)
        self.levels = nn.ModuleList(Level(above, below) for below, above in pairwise(counts))
        self.canvas = Canvas(shape.height, settings.template, settings.window)
        self.alphas = Shade(smudges(settings.parts, settings.template))
        self.colours = Shade(torch.full((settings.parts, shape.channels), 3.0))
        self.background = Shade(torch.full((shape.channels,), -5.0))
        self.orientation = Orientation() if settings.canonicalise else None
        self.single = SingleObject(counts[-1], counts[-2]) if settings.single_object else None

    def infer(self, images: Tensor) -> list[Belief]:
        """The posterior, which is independent over capsules given the image.

        Under `canonicalise`, its poses are those in the canonical image.
        """
        return self._beliefs(self._canonical(images)[0])

    def _canonical(self, images: Tensor) -> tuple[Tensor, Tensor | None, Tensor | float]:
        """What the encoder sees, the motions that lead back to the images, and their loss."""
        if self.orientation is None:
            return images, None, 0.0
        motions_B23, loss_B = self.orientation(images)
        return resampled(images, motions_B23), motions_B23, loss_B

    def _moved(self, poses_BM23: Tensor, motions_B23: Tensor | None) -> Tensor:
        if motions_B23 is None:
            return poses_BM23
        shifts_B123 = F.pad(motions_B23[:, None, :, 2:], (2, 0)) * (
            self.canvas.size / 2 / self.canvas.unit
        )
        return motions_B23[:, None, :, :2] @ poses_BM23 + shifts_B123

    def _placed_parts(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Presences, and mean poses on the canvas."""
        seen, motions_B23, _ = self._canonical(images)
        belief = self._infer_parts(seen)
        return belief.logits_BM.sigmoid(), self._moved(belief.means_BM23, motions_B23)

    def _beliefs(self, images: Tensor) -> list[Belief]:
        beliefs = [self._infer_parts(images)]
        for level, voting in zip(self.levels, self.votings, strict=True):
            beliefs.append(voting(level, beliefs[-1], self.objects.log_spread()))
        return beliefs

    def _levels(self) -> list[Level]:
        return [level for level in self.levels if isinstance(level, Level)]

    def _infer_parts(self, images: Tensor) -> Belief:
        means_BM23, extras_BM7 = self.encoder(images)
        log_spreads_BM6 = F.logsigmoid(extras_BM7[..., 1:] - 1) + math.log(_WIDEST_POSTERIOR)
        logits_BM = extras_BM7[..., 0] * _PRESENCE_GAIN
        return Belief(logits_BM, means_BM23, log_spreads_BM6.unflatten(2, (2, 3)))

    def draw(self, presences_BM: Tensor, poses_BM23: Tensor) -> Tensor:
        """The mean image, given the parts."""
        alphas = self.canvas.warp(self.alphas(), poses_BM23)
        return self.canvas.composite(alphas, presences_BM, self.colours(), self.background())

    def sample(self, count: int, lone: bool = False, spread: float = 1) -> Tensor:
        """Mean images of `count` draws from the prior.

        With `lone`, exactly one object is present. `spread` scales the noise of children's poses.
        """
        levels = self._levels()
        if self.single is None:
            capsules = self.objects.sample(count, lone)
        else:
            capsules = self.single.sample(self.objects, levels.pop(), count, spread)
        for level in reversed(levels):
            capsules = level.sample(*capsules, spread)
        return self.draw(*capsules)

    def terms(self, images: Tensor) -> Terms:
        seen, motions_B23, misfit_B = self._canonical(images)
        beliefs = self._beliefs(seen)
        poses = [belief.draw_poses() for belief in beliefs]
        noisy_BM = beliefs[0].noisy_logits()
        if self.training:
            presences_BM = (noisy_BM / self.settings.temperature).sigmoid()
        else:
            presences_BM = (noisy_BM > 0).to(noisy_BM)
        means = self.draw(presences_BM, self._moved(poses[0], motions_B23))

        levels = self._levels()
        if self.single is None:
            kl_B = self.objects.kl(beliefs[-1])
        else:
            kl_B = self.single.kl(self.objects, levels.pop(), beliefs[-1], beliefs[-2], poses[-2])
        for depth, level in enumerate(levels):
            children, parents = beliefs[depth : depth + 2]
            # If relaxed, a nearly absent parent could explain parts without paying for its pose.
            presences_BK = (parents.noisy_logits() > 0).to(means)
            level_B, effects_BK = level.kl(children, poses[depth], presences_BK, poses[depth + 1])
            # Zero in value; its gradient is that of the expectation over each parent's presence.
            chances_BK = parents.logits_BM.sigmoid()
            kl_B = kl_B + level_B + ((chances_BK - chances_BK.detach()) * effects_BK).sum(1)
        likelihood_B = pixel_likelihood(images, means, self.settings.noise)
        imbalance = torch.stack([_imbalance(parents) for parents in beliefs[1:]]).sum()
        penalty_B = (self.settings.balance * imbalance).expand_as(kl_B) + misfit_B
        return Terms(likelihood_B, kl_B, penalty_B)

    def latents(self, images: Tensor) -> dict[str, Tensor]:
        top = self.infer(images)[-1]
        presences_BK = top.logits_BM.sigmoid() if self.single is None else top.logits_BM.softmax(1)
        return {
            "all": torch.cat([presences_BK, top.means_BM23.flatten(1)], 1),
            "presences": presences_BK,
        }

    def parts(self, images: Tensor) -> tuple[Tensor, Tensor]:
        presences_BM, poses_BM23 = self._placed_parts(images)
        return presences_BM, self.canvas.image_poses(poses_BM23)

    def templates(self) -> Tensor:
        return self.alphas() * self.colours()[..., None, None]

    @torch.no_grad()
    def pictures(self, images: Tensor) -> dict[str, Tensor]:
        presences_BM, poses_BM23 = self._placed_parts(images)
        hues_M3 = palette(self.settings.parts).to(images)
        alphas = self.canvas.warp(self.alphas(), poses_BM23)
        coloured = self.canvas.composite(alphas, presences_BM, hues_M3, hues_M3.new_zeros(3))
        return {
            "reconstructions": mosaic(images, self.draw(presences_BM, poses_BM23), coloured),
            "samples": mosaic(*(self.sample(len(images), *way) for way in _SAMPLED)),
            "templates": mosaic(self.templates(), self.alphas() * hues_M3[..., None, None]),
        }


def _imbalance(parents: Belief) -> Tensor:
    """The KL from uniform of a batch's use of the parents. The ELBO alone abandons most of them."""
    use_K = parents.logits_BM.softmax(1).mean(0)
    return (use_K * (use_K * len(use_K) + 1e-6).log()).sum()
