"""Class probabilities from a trained model, under its posterior's mean or from draws."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsweep import heartbeat
from capsweep.models.geometry import Size, as_sides
from capsweep.models.optional_methods import find_method

_SAMPLING_SEED = 0
_ROUNDING = 0.01  # of the largest logit


def predictor(net: nn.Module, samples: int) -> Callable[[Tensor], Tensor]:
    """A function from prepared images to log-probabilities, for the weights as they are now.

    With `samples` it is Equation 14 of De Sousa Ribeiro et al. 2020. Every batch gets the same
    draws, so that an image's result does not depend on the batch that it is in.
    """
    logits = differentiable(net, samples)
    if samples and can_sample(net):
        return torch.no_grad()(logits)
    return torch.no_grad()(lambda images: logits(images).log_softmax(1))


def differentiable(net: nn.Module, samples: int) -> Callable[[Tensor], Tensor]:
    """The logits behind `predictor`, with their gradient."""
    if not (samples and can_sample(net.eval())):
        return over_crops(for_evaluation(net))
    return over_crops(lambda images: _averaged(_draws(net, images, samples)))


def over_crops(model: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The model, which also takes [batch, crops, channels, height, width].

    It then gives the logarithms of the crops' mean probabilities.
    """

    def logits(images: Tensor) -> Tensor:
        if images.ndim == 4:
            return model(images)
        each = [model(crop.contiguous()).log_softmax(1) for crop in images.unbind(1)]
        return _averaged(torch.stack(each))

    return logits


def _averaged(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.logsumexp(0) - math.log(log_probabilities.shape[0])


def for_evaluation(net: nn.Module) -> nn.Module:
    """The model in evaluation mode, or its faster copy."""
    net.eval()
    folded = getattr(net, "folded", None)
    return folded() if callable(folded) else net


@torch.no_grad()
def mutual_information(net: nn.Module, images: Tensor, samples: int) -> Tensor:
    """In nats: the entropy of the draws' mean prediction, less their mean entropy.

    It is high where the draws disagree, and not where all of them are unsure.
    """
    draws = _draws(net.eval(), images, samples).double()
    each = entropy(draws.flatten(0, 1)).view(samples, -1)
    return (entropy(draws.logsumexp(0)) - each.mean(0)).clamp_min(0)


def _draws(net: nn.Module, images: Tensor, samples: int) -> Tensor:
    """[samples, batch, classes] log-probabilities."""
    with torch.random.fork_rng([images.device] if images.is_cuda else []):
        seed_torch(_SAMPLING_SEED, images.device)
        return net.sample_logits(images, samples).log_softmax(2)  # type: ignore[operator]


@torch.no_grad()
def known_answer(net: nn.Module, channels: int, size: Size) -> list[float]:
    """The logits of a fixed pattern, which tell whether edited code still computes the same."""
    heartbeat.beat()
    weights = next(net.parameters())
    shape = torch.Size([2, channels, *as_sides(size)])
    pattern = torch.arange(shape.numel(), dtype=torch.float64).mul(0.37).sin().square()
    return net.eval()(pattern.view(shape).to(weights)).flatten().tolist()


def agrees(answer: list[float], expected: list[float]) -> bool:
    """Whether logits are equal but for rounding, as between a GPU's fast paths and a CPU."""
    now, then = torch.tensor(answer), torch.tensor(expected)
    return now.shape == then.shape and not (now - then).abs().max() > _ROUNDING * then.abs().max()


def can_sample(net: nn.Module) -> bool:
    return getattr(net, "has_posterior", find_method(net, "sample_logits") is not None)


def entropy(log_probabilities: Tensor) -> Tensor:
    """In nats. In float64, since sure predictions would otherwise all tie at zero."""
    return torch.special.entr(log_probabilities.double().softmax(1)).sum(1)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed this device's generator and the CPU's, and no other's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
