"""What a step minimises, for each image."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.methods import find_method
from capsweep.training.decoys import sureness
from capsweep.training.targets import Targets


def negative_log_likelihood(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` is [batch], or [batch, 2], in which case the two cross-entropies are averaged."""
    return -F.log_softmax(logits, 1).gather(1, labels.view(len(labels), -1)).mean(1)


def supervised(
    net: nn.Module, images: Tensor, targets: Targets, classes: int, pace: Tensor
) -> tuple[Tensor, ...]:
    """The mean loss and the mean cross-entropy. Images beyond the labels are decoys.

    The loss is Equation 7 of De Sousa Ribeiro et al. 2020, negated, per training image; a model
    may put its own in the cross-entropy's place, and add a penalty.
    """
    _, beta, progress, per_image = pace
    logits, count = net(images), len(targets.labels)
    if not isinstance(logits, Tensor) or logits.shape != (len(images), classes):
        got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"the model should return {[len(images), classes]} logits, not {got}")
    logits, of_decoys = logits[:count], logits[count:]

    own_loss = find_method(net, "loss")

    def image_losses(labels: Tensor) -> Tensor:
        labels = labels.view(count, -1)
        present = torch.zeros_like(logits).scatter_(1, labels, 1.0)
        if targets.smoothing:
            present = present.lerp(present.mean(1, keepdim=True), targets.smoothing)
        if own_loss and (own := own_loss(logits, present, progress)) is not None:
            return own
        if targets.smoothing:
            return F.cross_entropy(logits, present / labels.shape[1], reduction="none")
        return negative_log_likelihood(logits, labels)

    loss = targets.mean(image_losses)
    unweighted = Targets(targets.labels, targets.partners, targets.own)
    cross_entropy = unweighted.mean(partial(negative_log_likelihood, logits.detach()))
    if len(of_decoys):
        loss = loss + sureness(of_decoys).sum() / count
    if penalty := find_method(net, "penalty"):
        loss = loss + penalty()
    if kl := find_method(net, "kl"):
        loss = loss + kl() * (beta * per_image)
    return loss, cross_entropy


@torch.no_grad()
def bound(net: nn.Module, terms: list[float], images: int) -> dict[str, float]:
    """The ELBO and its likelihood term for each training image, from an epoch's mean losses.

    A KL of global latents is given whole, and one of each image's latents for an image.
    """
    misfit, *local = terms
    if local:
        return {"log_likelihood": -misfit, "kl": local[0], "elbo": -misfit - local[0]}
    figures = {"cross_entropy": misfit, "log_likelihood": -misfit}
    if kls := find_method(net, "kls"):
        figures |= {f"kl_{name}": float(kl) for name, kl in kls().items()}
    whole = float(kl()) if (kl := find_method(net, "kl")) else 0.0
    return figures | {"kl": whole, "elbo": -misfit - whole / images}
