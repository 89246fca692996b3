"""What a routing method can ask of a layer's votes, however they are computed.

A vote is V = M·W, for a part's pose M and a learned matrix W.

Shapes: H, W part grid, padding included; P parent positions; K window offsets; I part types;
J parent types; C and R a pose's column and row; Q a vote's column; B batch.
The batch is innermost, so that one row of a window is a contiguous matrix.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from capsweep.models.geometry import Window

VARIANCE_FLOOR = 1e-4  # keeps the entropy finite, and float32 accurate, where votes agree
SUPPORT_FLOOR = 1e-8  # for a parent whose parts are all inactive


class VoteMoments(NamedTuple):
    """The Gaussian fitted to each parent's votes, and the mean logarithm of its variances."""

    support_PJB: Tensor
    mean_PJQRB: Tensor
    variance_PJQRB: Tensor
    log_variance_PJB: Tensor


@dataclass
class Votes(ABC):
    """A vote's weight is its part's activation times z, which is [P, K, I, J] or [..., B].

    `weights_KIJCQ` may have K = 1, to share the matrices over the window.
    """

    poses_HWICRB: Tensor
    weights_KIJCQ: Tensor
    window: Window

    @abstractmethod
    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        """Equation 12 of De Sousa Ribeiro et al. 2020."""

    @abstractmethod
    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The support and the mean alone, which cost less."""

    @abstractmethod
    def agreement(self, targets_PJQRB: Tensor) -> Tensor:
        """Each vote's dot product with its parent's target, [P, K, I, J, B]."""

    @abstractmethod
    def distance(self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor) -> Tensor:
        """Each vote's squared Mahalanobis distance from its parent, [P, K, I, J, B]."""

    def shifted_distance(
        self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor, offsets_PJB: Tensor
    ) -> Tensor:
        """The distance plus a number for each parent."""
        return self.distance(centres_PJQRB, precisions_PJQRB) + offsets_PJB[:, None, None]

    def all_weights(self) -> Tensor:
        """The matrices for every offset of the window, also where they are shared."""
        return self.weights_KIJCQ.expand(self.window.area, -1, -1, -1, -1)
