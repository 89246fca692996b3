"""EM routing: Hinton et al. 2018, Procedure 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.authors_settings import AuthorsEmSettings
from capsweep.models.capsnet import CapsNet
from capsweep.models.connectivity import expected_support
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import GAUSSIAN_ENTROPY, CapsuleLayer, truncated_normal
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import EmSettings


class EmRouting(CapsuleLayer):
    """With the three fixes of Gritzman 2019: variances have a floor, for a parent with one child;
    the assigned data is divided by its mean; and parents at all positions compete for a part.
    """

    def __init__(self, shape: LayerShape, settings: EmSettings) -> None:
        super().__init__(shape, settings)
        self.mean_data = expected_support(shape)
        self.beta_a = nn.Parameter(torch.zeros(shape.parents, 1))
        self.beta_u = nn.Parameter(torch.zeros(shape.parents, 1))

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        rounds = self.settings.iterations
        dimensions = self.shape.pose**2
        r = votes.uniform
        for step in range(1, rounds + 1):
            data, mean, variance, _ = votes.moments(r)
            variance = variance + self.settings.extra_variance
            log_volume = 0.5 * variance.log().sum(1, keepdim=True)
            cost = (dimensions * self.beta_u + log_volume) * data / self.mean_data
            logits = self.settings.inverse_temperature * step / rounds * (self.beta_a - cost)
            if step < rounds:
                r = _e_step(votes, logits, mean, variance, log_volume)
        return logits, mean


class AuthorsEmRouting(CapsuleLayer):
    """As Google released it, but for the E-step of convolutional layers, which is the paper's.

    In the release, parent types never compete, and overlaps are counted as if the stride were 1.
    """

    coordinates_NDJ: Tensor | None

    def __init__(self, shape: LayerShape, settings: AuthorsEmSettings) -> None:
        super().__init__(shape, settings)
        beta_a, beta_u = (1.0, 2.0) if shape.is_last else (0.5, 0.5)
        self.beta_a = nn.Parameter(torch.full((shape.parents, 1), beta_a))
        self.beta_u = nn.Parameter(torch.full((shape.parents, 1), beta_u))
        coordinates = None
        if shape.is_last and settings.coordinate_addition:
            coordinates = _coordinates(shape, settings)
        self.register_buffer("coordinates_NDJ", coordinates, persistent=False)

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        return truncated_normal(sizes, 0.01 if self.shape.is_last else 0.3)

    def _offsets(self) -> Tensor | None:
        return self.coordinates_NDJ

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        rounds = self.settings.iterations
        dimensions = self.shape.pose**2
        epsilon = 1e-5 if self.shape.is_last else 1e-7
        cooling = 0.25 if self.shape.is_last else 1
        r: Tensor | float = 1 / self.shape.parents
        earlier: Tensor | float = 0
        for step in range(1, rounds + 1):
            fit = votes.moments(r)
            data = fit.support + epsilon
            kept = fit.support / data
            mean = fit.mean * (0.9 * kept) + 0.1 * earlier
            earlier = mean
            around_mean = fit.variance - votes.variance_floor + (fit.mean - mean).square()
            variance = around_mean * kept + self.settings.extra_variance
            log_volume = 0.5 * variance.log().sum(1, keepdim=True)
            cost = 2 * data * (log_volume + self.beta_u * dimensions * GAUSSIAN_ENTROPY)
            inverse_temperature = cooling * self.settings.inverse_temperature * (1 - 0.95**step)
            logits = inverse_temperature * (-cost - 5000 * self.beta_a)
            if step < rounds:
                r = _e_step(votes, logits, mean, variance, log_volume)
        return logits, mean


class AuthorsEmNet(CapsNet):
    """A margin that the class activations cannot reach yet weighs easy images like hard ones."""

    settings: AuthorsEmSettings

    def loss(self, logits: Tensor, present: Tensor, progress: Tensor | float) -> Tensor | None:
        return super().loss(logits, present, progress * self.settings.margin_rise)


def _e_step(
    votes: LayerVotes, logits: Tensor, mean: Tensor, variance: Tensor, log_volume: Tensor
) -> Tensor:
    """Routing weights in proportion to a parent's activation times its density at the vote."""
    of_parent = F.logsigmoid(logits) - log_volume
    return votes.softmax_over_parents(votes.distance(mean, -0.5 / variance, plus=of_parent))


def _coordinates(shape: LayerShape, settings: AuthorsEmSettings) -> Tensor:
    """For a vote's first row: the column and row of the centre of a part's receptive field, in
    hundreds of pixels from the image's middle.
    """
    places = []
    for axis, side in enumerate(shape.image):
        centres, _ = settings.receptive_fields(shape, axis)
        places.append((torch.tensor(centres, dtype=torch.float32) - (side + 1) // 2) / 100)
    rows, columns = places
    added_HWID = torch.zeros(*shape.grid, shape.parts, shape.pose**2)
    added_HWID[..., 0] = columns[:, None]
    added_HWID[..., shape.pose] = rows[:, None, None]
    return added_HWID.flatten(0, 2)[..., None]
