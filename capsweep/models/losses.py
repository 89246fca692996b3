"""Losses, for each image. `activations` and `present` are [batch, classes]."""

from torch import Tensor
from torch.nn import functional as F

_FIRST_MARGIN, _LAST_MARGIN = 0.2, 0.9


def spread_loss(activations: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
    """Hinton et al. 2018, Equation 3. The margin grows linearly as `progress` goes from 0 to 1."""
    margin = _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * progress
    shortfall = (margin - activations[:, :, None] + activations[:, None]).relu().square()
    return (shortfall * present[:, :, None] * (1 - present[:, None])).sum((1, 2))


def margin_loss(activations: Tensor, present: Tensor) -> Tensor:
    """Sabour et al. 2017, Equation 4."""
    missed = (0.9 - activations).relu().square()
    spurious = (activations - 0.1).relu().square()
    return (present * missed + 0.5 * (1 - present) * spurious).sum(1)


def negative_log_likelihood(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` is [batch], or [batch, 2], in which case the two cross-entropies are averaged."""
    return -F.log_softmax(logits, 1).gather(1, labels.view(len(labels), -1)).mean(1)
