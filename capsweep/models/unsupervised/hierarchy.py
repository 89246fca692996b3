"""The prior and posterior over capsules of "Are capsules a good idea? A generative perspective".

The essay's equations have no numbers; they are in its section "A generative picture".

Shapes: B images, K parents (with the spare one last, where it counts), M children. A pose is a
2×3 matrix, and a spread has one standard deviation for each of its 3 columns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.unsupervised.base import Accelerated, Tied

PACE = 3.0
SPARE = math.exp(-4)  # stands for the spare parent's presence when a child chooses
_FAINTEST = -60.0  # log-density ratios are cut here, within the range of float32


class Belief(NamedTuple):
    """The posterior of one level: Bernoulli presences, and normal poses for those present."""

    logits_BM: Tensor
    means_BM23: Tensor
    log_spreads_BM23: Tensor

    def noisy_logits(self) -> Tensor:
        """Logits plus logistic noise: positive with the probability of presence."""
        return self.logits_BM + torch.rand_like(self.logits_BM).logit(1e-7)

    def draw_poses(self) -> Tensor:
        return self.means_BM23 + self.log_spreads_BM23.exp() * torch.randn_like(self.means_BM23)

    def pose_entropy(self) -> Tensor:
        """[B, M]. Like the poses' log-densities, it comes without its powers of 2π."""
        return self.log_spreads_BM23.sum((2, 3)) + 3

    def kl(self, present_BM: Tensor, absent_BM: Tensor) -> Tensor:
        """[B], given the prior's log-probability of presence with the pose, and of absence."""
        on_BM = F.logsigmoid(self.logits_BM) - self.pose_entropy() - present_BM
        off_BM = F.logsigmoid(-self.logits_BM) - absent_BM
        return torch.lerp(off_BM, on_BM, self.logits_BM.sigmoid()).sum(-1)


class Objects(nn.Module):
    """The top level: t ~ Bernoulli(1 / objects), and A ~ Normal(I, a learned spread)."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.rate = 1 / max(count, 2)  # a lone object could otherwise never be absent
        self.log_spread = Accelerated(torch.tensor([-1.5, -1.5, 0.0]), PACE)

    def density(self, belief: Belief) -> Tensor:
        """[B, K]: the expected log-density of each pose."""
        log_spread_3 = self.log_spread()
        means = belief.means_BM23
        squares = (means - identity(means)).square() + (2 * belief.log_spreads_BM23).exp()
        return -(0.5 * squares * (-2 * log_spread_3).exp() + log_spread_3).sum((2, 3))

    def kl(self, belief: Belief) -> Tensor:
        """[B], in closed form."""
        density_BK = self.density(belief)
        absent_BK = torch.full_like(density_BK, math.log1p(-self.rate))
        return belief.kl(density_BK + math.log(self.rate), absent_BK)

    def sample(self, count: int, lone: bool = False) -> tuple[Tensor, Tensor]:
        """Presences [count, K] and poses [count, K, 2, 3]; if `lone`, given that one is present."""
        spread_3 = self.log_spread().exp()
        noise_BK23 = spread_3.new_empty(count, self.count, 2, 3).normal_()
        presences_BK = spread_3.new_empty(count, self.count).bernoulli_(self.rate)
        if lone:
            chosen_B1 = torch.randint(self.count, (count, 1), device=spread_3.device)
            presences_BK = presences_BK.zero_().scatter_(1, chosen_B1, 1.0)
        return presences_BK, identity(spread_3) + spread_3 * noise_BK23


class Level(nn.Module):
    """Children given parents: P(s = i) ∝ rho t, t ~ Bernoulli(rho) and A ~ Normal(A M, lambda).

    A spare parent, always there and at the identity, takes the orphans.
    """

    def __init__(self, parents: int, children: int) -> None:
        super().__init__()
        count = parents + 1
        self.relative = Tied(torch.eye(2, 3).repeat(children, 1, 1), count, 0.1, PACE)
        self.log_spread = Tied(torch.tensor([-1.0, -1, 0]).repeat(children, 1), count, 0, PACE)
        self.affinity = Tied(torch.zeros(children), count, 0.3, PACE)  # the logit of rho

    def relative_poses(self) -> Tensor:
        """[K, M, 3, 3], in homogeneous coordinates."""
        relative_KM23 = self.relative()
        last_KM13 = F.pad(torch.ones_like(relative_KM23[:, :, :1, :1]), (2, 0))
        return torch.cat([relative_KM23, last_KM13], 2)

    def kl(
        self, children: Belief, poses_BM23: Tensor, presences_BK: Tensor, parents_BK23: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The children's KL [B] at drawn poses, given parents whose presences are 0 or 1.

        Each child's presence and choice of parent are summed out. The second result, [B, K] and
        without gradient, is the KL with that parent present less the KL with it absent.
        """
        log_spread_KM3 = self.log_spread()
        affinity_K1M = self.affinity()[:, None]
        errors_KB23M = self.votes(parents_BK23) - poses_BM23.permute(0, 2, 3, 1).contiguous()
        scaled = errors_KB23M * (-log_spread_KM3).exp().mT.contiguous()[:, None, None]
        density_KBM = -0.5 * (scaled * scaled).sum((2, 3)) - 2 * log_spread_KM3.sum(2)[:, None]
        rho_K1M = affinity_K1M.sigmoid()
        not_rho_K1M = (-affinity_K1M).sigmoid()
        there_KB1 = F.pad(presences_BK, (0, 1), value=SPARE).T[..., None]
        choice_KBM = there_KB1 * rho_K1M
        total_BM = choice_KBM.sum(0).log()
        joint_KBM = there_KB1.log() + 2 * F.logsigmoid(affinity_K1M) + density_KBM
        absent_BM = (choice_KBM * not_rho_K1M).sum(0).log()
        kl_B = children.kl(joint_KBM.logsumexp(0) - total_BM, absent_BM - total_BM)

        with torch.no_grad():
            fit_KBM = (density_KBM - density_KBM.amax(0)).clamp(min=_FAINTEST).exp()
            chance_BM = children.logits_BM.sigmoid()
            others_KK = 1 - torch.ones_like(rho_K1M[:, 0, 0]).diag()[:-1]

            def growth(shares: Tensor) -> Tensor:
                rest_KBM = torch.tensordot(others_KK, there_KB1 * shares, 1) + 1e-36
                return (rest_KBM + shares[:-1]).log() - rest_KBM.log()

            present_KBM = growth(rho_K1M.square() * fit_KBM)
            gain_KBM = torch.lerp(growth(rho_K1M * not_rho_K1M), present_KBM, chance_BM)
            return kl_B, (growth(rho_K1M) - gain_KBM).sum(2).T

    def sample(
        self, presences_BK: Tensor, parents_BK23: Tensor, spread: float = 1
    ) -> tuple[Tensor, Tensor]:
        """The children's presences [B, M] and poses [B, M, 2, 3]. `spread` scales their noise."""
        rho_KM = self.affinity().sigmoid()
        choice_BMK = F.pad(presences_BK, (0, 1), value=SPARE)[:, None] * rho_KM.T
        chosen_BM = choice_BMK.flatten(0, 1).multinomial(1).view(len(presences_BK), -1)
        image_B = torch.arange(chosen_BM.shape[0], device=rho_KM.device)
        child_M = torch.arange(chosen_BM.shape[1], device=rho_KM.device)
        means_BM23 = self.votes(parents_BK23)[chosen_BM, image_B[:, None], :, :, child_M]
        spreads_BM13 = self.log_spread()[chosen_BM, child_M].exp()[:, :, None]
        poses_BM23 = means_BM23 + spread * spreads_BM13 * torch.randn_like(means_BM23)
        return rho_KM[chosen_BM, child_M].bernoulli(), poses_BM23

    def votes(self, parents_BK23: Tensor) -> Tensor:
        """[K, B, 2, 3, M]: every parent's pose times every relative pose."""
        spare_B123 = identity(parents_BK23).expand_as(parents_BK23[:, :1])
        rows = torch.cat([parents_BK23, spare_B123], 1).transpose(0, 1).flatten(1, 2)
        votes = rows @ self.relative_poses().permute(0, 2, 3, 1).flatten(2)
        return votes.view(len(rows), len(parents_BK23), 2, 3, -1)


def identity(like: Tensor) -> Tensor:
    """The pose that changes nothing."""
    return torch.eye(2, 3, dtype=like.dtype, device=like.device)


class Voting(nn.Module):
    """The posterior over parents, from how well each would explain its children alone.

    Children's poses are linear in a parent's, with normal noise, so both the parent's pose and the
    evidence for it have closed forms: those of Bayesian linear regression. A presence's logit is a
    learned bias plus the log-softmax of the tempered evidence.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(0.1)))
        self.bias = Accelerated(torch.tensor(1.5), PACE)

    def forward(self, level: Level, children: Belief, log_spread_3: Tensor) -> Belief:
        """`log_spread_3` is that of a prior about the identity, which steadies the regression."""
        relative_KM33 = level.relative_poses()[:-1]
        log_spread_KM3 = level.log_spread()[:-1]
        affinity_KM = level.affinity()[:-1]
        precision_KM3 = (-2 * log_spread_KM3).exp()
        prior_3 = (-2 * log_spread_3).exp()
        chances_BM = children.logits_BM.sigmoid()
        poses_BM23 = children.means_BM23

        weighted_KM33 = relative_KM33 * precision_KM3[:, :, None]
        present_BM23 = poses_BM23 * chances_BM[..., None, None]
        gram_33BK = torch.einsum("bm,kmcd->cdbk", chances_BM, weighted_KM33 @ relative_KM33.mT)
        gram_33BK = gram_33BK.contiguous() + prior_3.diag()[..., None, None]
        pull_23BK = torch.einsum("bmrc,kmdc->rdbk", present_BM23, weighted_KM33)
        pull_23BK = pull_23BK.contiguous() + (identity(prior_3) * prior_3)[..., None, None]
        means_23BK, explained_BK, log_determinant_BK = _solve(gram_33BK, pull_23BK)

        squares_BK = (present_BM23 * poses_BM23).sum(2).flatten(1) @ precision_KM3.flatten(1).T
        evidence_BK = (
            0.5 * (explained_BK - squares_BK)
            - log_determinant_BK
            + chances_BM @ (affinity_KM - 2 * log_spread_KM3.sum(2)).T
            + F.logsigmoid(-affinity_KM).sum(1)
        )
        logits_BK = (evidence_BK * self.log_sharpness.exp()).log_softmax(1) + self.bias()
        means_BK23 = means_23BK.permute(2, 3, 0, 1)
        log_spreads_BK13 = -0.5 * gram_33BK.diagonal().log()[:, :, None]
        return Belief(logits_BK, means_BK23, log_spreads_BK13.expand_as(means_BK23))


def _solve(gram_33: Tensor, pull_23: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """pull gram⁻¹, its inner product with pull, and log det gram, by an LDLᵀ factorisation.

    Written out, since LAPACK is slow on thousands of 3×3 matrices.
    """
    d0, g01, g02, _, g11, g12, _, _, g22 = gram_33.flatten(0, 1)
    l10, l20 = g01 / d0, g02 / d0
    d1 = (g11 - l10 * g01).clamp(min=1e-6)
    l21 = (g12 - l20 * g01) / d1
    d2 = (g22 - l20 * g02 - l21.square() * d1).clamp(min=1e-6)
    y0, p1, p2 = pull_23.unbind(1)
    y1 = p1 - l10 * y0
    x2 = (p2 - l20 * y0 - l21 * y1) / d2
    x1 = y1 / d1 - l21 * x2
    x0 = y0 / d0 - l10 * x1 - l20 * x2
    solution_23 = torch.stack([x0, x1, x2], 1)
    return solution_23, (solution_23 * pull_23).sum((0, 1)), d0.log() + d1.log() + d2.log()
