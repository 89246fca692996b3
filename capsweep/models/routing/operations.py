"""What a routing method can ask of a layer's votes, without forming them.

Shapes: P parent positions; N parts in a window; J parent types; D numbers in a pose, column by
column; B batch. Routing weights are [P, N, J, B], the parents' poses [P, D, J, B], and one number
for each parent [P, 1, J, B]. So a sum over axis 1 that keeps it broadcasts against all three, and
so does a parameter [J, 1]. Each is a view of what `votes/base.py` describes.
"""

from typing import NamedTuple

from torch import Tensor

from capsweep.models.routing.links import Links, broadcast
from capsweep.models.votes.base import VARIANCE_FLOOR, Votes
from capsweep.models.votes.literal import FormedVotes, gather_windows


class Moments(NamedTuple):
    """A Gaussian fitted to each parent's votes. `log_variance` is the mean over D."""

    support: Tensor
    mean: Tensor
    variance: Tensor
    log_variance: Tensor


class LayerVotes:
    """The votes V = M·W of one layer, for one batch.

    In `sum`, `mean` and `moments`, a vote counts by its part's activation a times its weight r.
    `weights` is a number or broadcasts to [P, N, J, B], and must not be negative.
    """

    variance_floor = VARIANCE_FLOOR

    def __init__(
        self, votes: Votes, active_HWIB: Tensor, links: Links, shift_DJB: Tensor | None = None
    ) -> None:
        """`shift_DJB` is added to all of a parent's votes."""
        self._votes = votes
        self._active = active_HWIB
        self._links = links
        self._shift = shift_DJB

    @property
    def activations(self) -> Tensor:
        """The parts' own, [P, N, 1, B]. Padding is inactive."""
        return gather_windows(self._active, self._votes.window).flatten(1, 2)[:, :, None]

    @property
    def poses(self) -> Tensor:
        """The parts' own, [P, N, D, B]."""
        poses_HWIDB = self._votes.poses_HWICRB.flatten(3, 4)
        return gather_windows(poses_HWIDB, self._votes.window).flatten(1, 2)

    @property
    def uniform(self) -> Tensor:
        """The weights that share each part equally among all its parents."""
        return self._links.uniform()

    def softmax_over_parents(self, logits: Tensor, floor: float = 0) -> Tensor:
        """Over every type at every position whose window holds the part.

        `floor` is the least that the denominator can be.
        """
        logits = self._links.whole(logits, "logits")
        return self._links.in_force(self._links.softmax(logits, floor))

    def softmax_over_types(self, logits: Tensor) -> Tensor:
        """Within one window."""
        return self._links.in_force(self._links.whole(logits, "logits").softmax(2))

    def sum(self, weights: Tensor | float) -> Tensor:
        """Σ a·r·V."""
        support, mean = self.mean(weights)
        return mean * support

    def mean(self, weights: Tensor | float) -> tuple[Tensor, Tensor]:
        """The support Σ a·r, and the weighted mean of the votes."""
        support, mean = self._votes.mean(self._active, self._z(weights))
        return support[:, None], self._shifted(mean)

    def moments(self, weights: Tensor | float) -> Moments:
        """Also the weighted variance, to which `variance_floor` is added."""
        support, mean, variance, log_variance = self._votes.moments(self._active, self._z(weights))
        return Moments(
            support[:, None], self._shifted(mean), _outer(variance), log_variance[:, None]
        )

    def agreement(self, poses: Tensor) -> Tensor:
        """Each vote's dot product with its parent's pose."""
        products = self._votes.agreement(self._inner(poses, "poses")).flatten(1, 2)
        if self._shift is None:
            return products
        return products + (poses * self._shift).sum(-3, keepdim=True)

    def distance(self, centres: Tensor, scales: Tensor, plus: Tensor | None = None) -> Tensor:
        """Σ scale · (V − centre)² over D. Adding a parent's number as `plus` saves time."""
        if self._shift is not None:
            centres = centres - self._shift
        form = self._inner(centres, "centres"), self._inner(scales, "scales")
        if plus is None:
            return self._votes.distance(*form).flatten(1, 2)
        positions, *_, parents = self._links.sizes
        plus = broadcast(plus, (positions, 1, parents), "plus", "P, 1, J")
        plus_PJB = plus[:, 0].expand(-1, -1, self._active.shape[-1])
        return self._votes.shifted_distance(*form, plus_PJB).flatten(1, 2)

    def formed(self) -> Tensor:
        """Every vote, [P, N, D, J, B], at the literal form's cost in time and memory."""
        votes = self._votes
        if not isinstance(votes, FormedVotes):
            votes = FormedVotes(votes.poses_HWICRB, votes.weights_KIJCQ, votes.window)
        formed = _outer(votes.formed_PKIJQRB.flatten(1, 2))
        return formed if self._shift is None else formed + self._shift

    def _z(self, weights: Tensor | float) -> Tensor:
        if not isinstance(weights, Tensor):
            weights = self._active.new_full((), weights)
        weights = self._links.in_force(self._links.whole(weights, "weights"))
        z_PKIJB = weights.to(self._active.dtype).unflatten(1, self._links.sizes[1:3])
        return z_PKIJB.squeeze(4) if z_PKIJB.shape[4] == 1 else z_PKIJB

    def _shifted(self, mean_PJQRB: Tensor) -> Tensor:
        return _outer(mean_PJQRB) if self._shift is None else _outer(mean_PJQRB) + self._shift

    def _inner(self, poses: Tensor, name: str) -> Tensor:
        """To [P, J, Q, R, B]."""
        positions, *_, parents = self._links.sizes
        columns = self._votes.weights_KIJCQ.shape[4]
        rows, batch = self._votes.poses_HWICRB.shape[4:]
        poses = broadcast(poses, (positions, columns * rows, parents), name, "P, D, J")
        return poses.expand(-1, -1, -1, batch).transpose(1, 2).unflatten(2, (columns, rows))


def _outer(poses_JQRB: Tensor) -> Tensor:
    """To [..., D, J, B]. The memory stays as it is, and later operations keep that order."""
    return poses_JQRB.flatten(-3, -2).transpose(-3, -2)
