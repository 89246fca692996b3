"""The posterior over parents, from how well each would explain its children alone.

Children's poses are linear in a parent's, with normal noise, so both the parent's pose and the
evidence for it have closed forms: those of Bayesian linear regression.

Shapes: B images, K parents, M children; 2 and 3 are a pose's rows and columns.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.unsupervised.hierarchy import PACE, Belief, Level, identity
from capsweep.models.unsupervised.parameters import Accelerated


class Voting(nn.Module):
    """A presence's logit is a learned bias plus the log-softmax of the tempered evidence."""

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(0.1)))
        self.bias = Accelerated(torch.tensor(1.5), PACE)

    def forward(self, level: Level, children: Belief, log_spread_3: Tensor) -> Belief:
        """`log_spread_3` is that of a prior about the identity, which steadies the regression."""
        relative_KM33 = level.relative_poses()[:-1]
        log_spread_KM3, affinity_KM = level.log_spread()[:-1], level.affinity()[:-1]
        precision_KM3, prior_3 = (-2 * log_spread_KM3).exp(), (-2 * log_spread_3).exp()
        chances_BM, poses_BM23 = children.logits_BM.sigmoid(), children.means_BM23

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
