"""Class probabilities from a trained model, under its posterior's mean or from draws."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsweep.models.optional_methods import find_method

_SAMPLING_SEED = 0


def predictor(net: nn.Module, samples: int) -> Callable[[Tensor], Tensor]:
    """A function from prepared images to log-probabilities, for the weights as they are now.

    With `samples` it is Equation 14 of De Sousa Ribeiro et al. 2020. Every batch gets the same
    draws, so that an image's result does not depend on the batch that it is in.
    """
    net.eval()
    if not (samples and can_sample(net)):
        fixed = folded() if callable(folded := getattr(net, "folded", None)) else net
        return torch.no_grad()(lambda images: fixed(images).log_softmax(1))

    @torch.no_grad()
    def averaged(images: Tensor) -> Tensor:
        gpus = [images.device] if images.is_cuda else []
        with torch.random.fork_rng(gpus):
            seed_torch(_SAMPLING_SEED, images.device)
            draws = net.sample_logits(images, samples)  # type: ignore[operator]
        return draws.log_softmax(2).logsumexp(0) - math.log(samples)

    return averaged


def can_sample(net: nn.Module) -> bool:
    return getattr(net, "has_posterior", find_method(net, "sample_logits") is not None)


def entropy(log_probabilities: Tensor) -> Tensor:
    """In nats. In float64, since sure predictions would otherwise all tie at zero."""
    return torch.special.entr(log_probabilities.double().softmax(1)).sum(1)


def seed_torch(seed: int, device: torch.device) -> None:
    """This device's generator and the CPU's, and no other's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
