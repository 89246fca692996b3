"""What a step minimises: the loss, with mixup, label smoothing and class weights."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.capsnet import CapsNet
from capsweep.models.losses import negative_log_likelihood
from capsweep.models.optional_methods import find_method
from capsweep.models.unsupervised.probed import Probed
from capsweep.training.decoys import sureness
from capsweep.training.schedules import Schedule


@dataclass(frozen=True)
class Targets:
    """`labels` is [batch], or [batch, 2]. Under mixup, `own` is how much of an image is its own."""

    labels: Tensor
    partners: Tensor | None = None  # the labels of the images mixed in
    own: Tensor | None = None
    class_weights: Tensor | None = None
    smoothing: float = 0

    def mean(self, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The batch's mean loss. `loss` maps labels to each image's loss."""
        if self.partners is None or self.own is None:
            return self._weighted(loss, self.labels).mean()
        own = self._weighted(loss, self.labels)
        other = self._weighted(loss, self.partners)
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


def class_weights(given: str | Sequence[float], labels: np.ndarray, classes: int) -> Tensor:
    """Scaled to a mean of 1 over these images, so that β and the learning rate mean the same."""
    counts = np.bincount(labels, minlength=classes)
    weights = 1 / counts.clip(min=1) if isinstance(given, str) else np.array(given)
    return torch.from_numpy(weights * counts.sum() / (weights @ counts or 1)).float()


def supervised(
    net: nn.Module,
    images: Tensor,
    targets: Targets,
    classes: int,
    schedule: Schedule,
    bfloat16: bool = False,
    own_loss: Callable[[Tensor, Targets], Tensor] | None = None,
) -> tuple[Tensor, ...]:
    """The mean loss and the mean cross-entropy. Images beyond the labels are decoys.

    The loss is Equation 7 of De Sousa Ribeiro et al. 2020, negated, per training image; a model
    may put its own in the cross-entropy's place, and add a penalty or a decoder's error.
    A user's `own_loss` takes the place of either.
    """
    count = len(targets.labels)
    decoder = net.decoder if isinstance(net, CapsNet) else None
    poses = None
    capsnet: Any = net
    with _autocast(images.device) if bfloat16 else nullcontext():
        if decoder:
            logits, poses = capsnet.logits_and_poses(images)
        else:
            logits = net(images)
    if not isinstance(logits, Tensor) or logits.shape != (len(images), classes):
        got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"the model should return {[len(images), classes]} logits, not {got}")
    if bfloat16:
        logits = logits.float()
    logits, of_decoys = logits[:count], logits[count:]

    models_loss = find_method(net, "loss")

    def image_losses(labels: Tensor) -> Tensor:
        labels = labels.view(count, -1)
        present = torch.zeros_like(logits).scatter_(1, labels, 1.0)
        if targets.smoothing:
            present = present.lerp(present.mean(1, keepdim=True), targets.smoothing)
        if models_loss:
            losses = models_loss(logits, present, schedule.progress)
            if losses is not None:
                return losses
        if targets.smoothing:
            return F.cross_entropy(logits, present / labels.shape[1], reduction="none")
        return negative_log_likelihood(logits, labels)

    loss = own_loss(logits, targets) if own_loss else targets.mean(image_losses)
    unweighted = Targets(targets.labels, targets.partners, targets.own)
    cross_entropy = unweighted.mean(partial(negative_log_likelihood, logits.detach()))
    if decoder and poses is not None:
        errors = targets.mean(lambda labels: decoder.errors(poses[:count], labels, images[:count]))
        loss = loss + capsnet.settings.reconstruction * errors
    if len(of_decoys):
        loss = loss + sureness(of_decoys).sum() / count
    penalty = find_method(net, "penalty")
    if penalty:
        loss = loss + penalty()
    kl = find_method(net, "kl")
    if kl:
        loss = loss + kl() * (schedule.beta * schedule.per_image)
    return loss, cross_entropy


def _autocast(device: torch.device) -> torch.autocast:
    """Autocast without its cache of rounded weights, which a CUDA graph cannot hold."""
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


@torch.no_grad()
def bound(net: nn.Module, terms: list[float], images: int) -> dict[str, float]:
    """The ELBO and its likelihood term for each training image, from an epoch's mean losses.

    A KL of global latents is given whole, and one of each image's latents for an image.
    """
    if len(terms) == 2:  # an unsupervised model
        nll, image_kl = terms
        return {"log_likelihood": -nll, "kl": image_kl, "elbo": -nll - image_kl}
    (nll,) = terms
    metrics = {"cross_entropy": nll, "log_likelihood": -nll}
    kls = find_method(net, "kls")
    if kls:
        for name, value in kls().items():
            metrics[f"kl_{name}"] = float(value)
    kl = find_method(net, "kl")
    metrics["kl"] = float(kl()) if kl else 0.0
    metrics["elbo"] = -nll - metrics["kl"] / images
    return metrics


def unsupervised(net: Probed, images: Tensor, schedule: Schedule) -> tuple[Tensor, Tensor, Tensor]:
    """The means of the loss, the negative log-likelihood and the KL."""
    terms = net.model.terms(images)
    likelihood = terms.likelihood.mean()
    kl = terms.kl.mean()
    penalty = terms.penalty.mean()
    return schedule.beta * kl + penalty - likelihood, -likelihood, kl
