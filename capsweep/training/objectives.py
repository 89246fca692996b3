"""What a step minimises, for each image."""

import inspect

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.training.decoys import sureness


def negative_log_likelihood(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` is [batch], or [batch, 2], in which case the two cross-entropies are averaged."""
    return -F.log_softmax(logits, 1).gather(1, labels.view(len(labels), -1)).mean(1)


def supervised(
    net: nn.Module, images: Tensor, labels: Tensor, classes: int, pace: Tensor
) -> tuple[Tensor, ...]:
    """The mean loss and the mean cross-entropy. Images beyond the labels are decoys.

    The loss is Equation 7 of De Sousa Ribeiro et al. 2020, negated, per training image; a model
    may put its own in the cross-entropy's place, and add a penalty.
    """
    _, beta, progress, per_image = pace
    logits = net(images)
    if not isinstance(logits, Tensor) or logits.shape != (len(images), classes):
        got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"the model should return {[len(images), classes]} logits, not {got}")
    logits, of_decoys = logits[: len(labels)], logits[len(labels) :]
    loss = cross_entropy = negative_log_likelihood(logits, labels).mean()
    if _is_method(net, "loss"):
        present = torch.zeros_like(logits).scatter_(1, labels.view(len(labels), -1), 1.0)
        own = net.loss(logits, present, progress)  # type: ignore[operator]
        loss = loss if own is None else own.mean()
    if len(of_decoys):
        loss = loss + sureness(of_decoys).sum() / len(labels)
    if _is_method(net, "penalty"):
        loss = loss + net.penalty()  # type: ignore[operator]
    if callable(kl := getattr(net, "kl", None)):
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
    if _is_method(net, "kls"):
        figures |= {f"kl_{name}": float(kl) for name, kl in net.kls().items()}  # type: ignore[operator]
    whole = float(kl()) if callable(kl := getattr(net, "kl", None)) else 0.0
    return figures | {"kl": whole, "elbo": -misfit - whole / images}


def _is_method(net: nn.Module, name: str) -> bool:
    """Not an attribute of that name, such as a `loss` that holds an `nn.CrossEntropyLoss`."""
    return inspect.ismethod(getattr(net, name, None))
