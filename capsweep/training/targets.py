"""What a model is asked to predict: labels, after mixup, smoothing and class weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Targets:
    """`labels` is [batch], or [batch, 2]. Under mixup, `own` is how much of an image is its own."""

    labels: Tensor
    partners: Tensor | None = None  # the labels of the images mixed in
    own: Tensor | None = None
    class_weights: Tensor | None = None
    smoothing: float = 0

    def mean(self, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """Over the batch, of a function from labels to each image's loss."""
        if self.partners is None or self.own is None:
            return self._weighted(loss, self.labels).mean()
        own, other = self._weighted(loss, self.labels), self._weighted(loss, self.partners)
        return (self.own * own + (1 - self.own) * other).mean()

    def _weighted(self, loss: Callable[[Tensor], Tensor], labels: Tensor) -> Tensor:
        losses = loss(labels)
        if self.class_weights is None and self.partners is None:
            return losses
        if losses.shape[:1] != labels.shape[:1]:
            raise ValueError("for mixup or class weights, loss should return one for each image")
        losses = losses.reshape(len(labels), -1).mean(1)
        if self.class_weights is None:
            return losses
        return losses * self.class_weights[labels].view(len(labels), -1).mean(1)


def mixed(images: Tensor, own_B: Tensor) -> Tensor:
    """Mixup (Zhang et al. 2018). An image's partner is the one before it in the batch."""
    return torch.lerp(images.roll(1, 0), images, own_B.to(images.dtype).view(-1, 1, 1, 1))


def mixup_shares(alpha: float, count: int, seed: int) -> Tensor:
    """[count, 1], from Beta(α, α). The larger share is the image's own."""
    shares = np.random.RandomState(seed).beta(alpha, alpha, (count, 1))
    return torch.from_numpy(np.maximum(shares, 1 - shares)).float()


def class_weights(given: str | Sequence[float], labels: np.ndarray, classes: int) -> Tensor:
    """Scaled to a mean of 1 over these images, so that β and the learning rate mean the same."""
    counts = np.bincount(labels, minlength=classes)
    weights = 1 / counts.clip(min=1) if isinstance(given, str) else np.array(given)
    return torch.from_numpy(weights * counts.sum() / (weights @ counts or 1)).float()
