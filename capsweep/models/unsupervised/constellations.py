"""The set transformer of Lee et al. 2019, with one head and members that are partly present.

Shapes: B sets, M members, Q queries, K outputs, F features.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.unsupervised.base import LOG_ROOT_TWO_PI
from capsweep.models.unsupervised.hierarchy import PACE, identity
from capsweep.models.unsupervised.parameters import Tied
from capsweep.models.unsupervised.settings import ScaeSettings


class Attention(nn.Module):
    """Their attention block: attention, then a feed-forward layer, each residual and normalised."""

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


_DUMMY = math.log(0.01)  # the log-weight, and the log-density, of belonging to no object
_NARROWEST = 0.01
_GEOMETRY_GAIN = 0.1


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
        objects, parts, hidden = settings.objects, settings.parts, settings.object_hidden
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
        turned_KB23M = (objects_KB23[..., :2] @ relative_KB23M.flatten(3)).view_as(bends_KB23M)
        shifts_KB231 = F.pad(objects_KB23[..., 2:], (2, 0))[..., None]
        errors_KB23M = turned_KB23M + shifts_KB231 - poses_BM23.permute(0, 2, 3, 1).contiguous()

        logits_KBM, spreads_KBM = self.vote(hidden_KBF).chunk(2, 2)
        spreads_KBM = F.softplus(spreads_KBM) + _NARROWEST
        squares_KBM = (errors_KB23M * errors_KB23M).sum((2, 3)) / spreads_KBM.square()
        density_KBM = -0.5 * squares_KBM - 6 * (spreads_KBM.log() + LOG_ROOT_TWO_PI)
        noise = self.settings.presence_noise, self.training
        votes_KBM = F.logsigmoid(jitter(logits_KB1, *noise)) + F.logsigmoid(
            jitter(logits_KBM, *noise)
        )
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
        presences_BK, shares_BK = explanation.presences_BK, explanation.shares_BK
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
