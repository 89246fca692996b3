"""Modules that behave differently while a model draws from its posterior."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


class Stochastic(nn.Module):
    """Draws in training, and in evaluation while `sampling`; otherwise it gives its mean."""

    sampling = False

    @property
    def draws(self) -> bool:
        return self.training or self.sampling


@contextmanager
def sampling(net: nn.Module) -> Iterator[None]:
    """Evaluation mode with posterior draws, under the batch statistics that suit them."""
    modes = {module: module.training for module in net.modules()}
    stochastic = [module for module in modes if isinstance(module, Stochastic)]
    net.eval()
    try:
        for module in stochastic:
            module.sampling = True
        yield
    finally:
        for module in stochastic:
            module.sampling = False
        for other, mode in modes.items():
            other.training = mode
