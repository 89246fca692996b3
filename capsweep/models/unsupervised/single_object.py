"""A prior for images of one object, whose parts move together. It is ours, not the essay's.

One object k is drawn uniformly, with a pose A as in the essay and a deformation z ~ Normal(0, I).
Each child is present with probability rho, and its pose is Normal(A M + U z, lambda). Given k, this
is factor analysis: the loadings U take up the variation that children share, which leaves less to
their independent noise.

Shapes: B images, K objects, M children, F factors.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.unsupervised.base import Accelerated
from capsweep.models.unsupervised.hierarchy import PACE, Belief, Level, Objects

FACTORS = 12


class SingleObject(nn.Module):
    """It stands in for the presences of `objects`, and for the choices of the `level` below."""

    def __init__(self, objects: int, children: int) -> None:
        super().__init__()
        self.loadings = Accelerated(0.02 * torch.randn(objects, FACTORS, 2, 3, children), PACE)

    def kl(
        self, objects: Objects, level: Level, parents: Belief, children: Belief, poses_BM23: Tensor
    ) -> Tensor:
        """[B]: the KL of the object and its children, at their drawn poses. k is summed out."""
        log_spread_KM3 = level.log_spread()[:-1]
        affinity_K1M = level.affinity()[:-1, None]
        precision_K113M = (-2 * log_spread_KM3).exp().mT.contiguous()[:, None, None]
        bends_KB23M, bend_kl_KB = self._deformations(level, parents, children, precision_K113M)
        votes_KB23M = level.votes(parents.draw_poses())[:-1] + bends_KB23M
        errors_KB23M = votes_KB23M - poses_BM23.permute(0, 2, 3, 1).contiguous()
        density_KBM = -0.5 * (errors_KB23M.square() * precision_K113M).sum((2, 3))
        density_KBM = density_KBM - 2 * log_spread_KM3.sum(2)[:, None]
        below_KB = children.kl(
            density_KBM + F.logsigmoid(affinity_K1M), F.logsigmoid(-affinity_K1M)
        )
        log_chances_BK = parents.logits_BM.log_softmax(1)
        pose_kl_BK = -parents.pose_entropy() - objects.density(parents)
        given_BK = (below_KB + bend_kl_KB).T + pose_kl_BK
        return (log_chances_BK.exp() * (given_BK + log_chances_BK + math.log(objects.count))).sum(1)

    def _deformations(
        self, level: Level, parents: Belief, children: Belief, precision_K113M: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A draw of U z [K, B, 2, 3, M] from the posterior, and the KL of z [K, B].

        Each factor is regressed alone on what the object's pose leaves unexplained. That is exact
        for orthogonal loadings, which the ELBO therefore favours.
        """
        loadings_KF23M = self.loadings()
        chances_BM = children.logits_BM.sigmoid()
        weighted_KF23M = loadings_KF23M * precision_K113M
        means_B23M = children.means_BM23.permute(0, 2, 3, 1).contiguous()
        left_KB23M = (means_B23M - level.votes(parents.means_BM23)[:-1]) * chances_BM[:, None, None]
        pull_KBF = left_KB23M.flatten(2) @ weighted_KF23M.flatten(2).mT
        variance_KBF = 1 / (1 + chances_BM @ (weighted_KF23M * loadings_KF23M).sum((2, 3)).mT)
        mean_KBF = pull_KBF * variance_KBF
        factors_KBF = mean_KBF + variance_KBF.sqrt() * torch.randn_like(mean_KBF)
        kl_KB = 0.5 * (mean_KBF.square() + variance_KBF - variance_KBF.log() - 1).sum(2)
        return (factors_KBF @ loadings_KF23M.flatten(2)).view_as(left_KB23M), kl_KB

    def sample(
        self, objects: Objects, level: Level, count: int, spread: float = 1
    ) -> tuple[Tensor, Tensor]:
        """The children's presences [B, M] and poses [B, M, 2, 3]. `spread` scales their noise."""
        presences_BK, poses_BK23 = objects.sample(count, lone=True)
        chosen_B = presences_BK.argmax(1)
        votes_B23M = level.votes(poses_BK23)[chosen_B, torch.arange(count).to(chosen_B)]
        loadings_BF23M = self.loadings()[chosen_B]
        bends_B23M = (loadings_BF23M * torch.randn_like(loadings_BF23M[:, :, :1, :1, :1])).sum(1)
        means_BM23 = (votes_B23M + bends_B23M).permute(0, 3, 1, 2)
        spreads_BM13 = level.log_spread()[chosen_B].exp()[:, :, None]
        poses_BM23 = means_BM23 + spread * spreads_BM13 * torch.randn_like(means_BM23)
        return level.affinity()[chosen_B].sigmoid().bernoulli(), poses_BM23
