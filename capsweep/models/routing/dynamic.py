"""Dynamic routing: Sabour et al. 2017, Procedure 1."""

from torch import Tensor

from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import IterativeLayer, length_logit
from capsweep.models.settings import DynamicSettings
from capsweep.models.votes.base import Votes


class DynamicRouting(IterativeLayer):
    """A capsule's length is its activation. Each layer squashes the poses that it is given."""

    uses_activations = False

    def __init__(self, shape: LayerShape, settings: DynamicSettings) -> None:
        super().__init__(shape, settings)
        # Squashing squares a short length, so small votes would die out within two layers.
        self.gain = 5 / float(self.uniform_PKIJ.square().sum((1, 2)).mean().sqrt())

    def prepare(self, poses_HWICRB: Tensor) -> Tensor:
        return squash(poses_HWICRB)

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        z, outputs = self.uniform_PKIJ, None
        for step in range(1, self.settings.iterations + 1):
            support, mean = votes.mean(active_HWIB, z)
            total_PJQRB = mean * support[:, :, None, None]
            if step < self.settings.iterations:
                # The logits add up the agreements so far, which is the agreement with a sum.
                outputs = squash(total_PJQRB) + (0 if outputs is None else outputs)
                z = self.compete(votes.agreement(outputs))
        return length_logit(total_PJQRB), total_PJQRB


def squash(poses: Tensor) -> Tensor:
    """Equation 1, for [..., Q, R, B]."""
    logit = length_logit(poses)[..., None, None, :]
    return poses * (logit.sigmoid() * (-0.5 * logit).exp())
