"""torch's fused Adam, AdamW and SGD, called through their functional forms; and Muon.

The classes of `torch.optim` import the compiler, which costs every worker three seconds, and make
their state on the first step, which a CUDA graph could not share.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from capsweep.models.priors.base import Connections
from capsweep.models.priors.gaussian import WeightNoise
from capsweep.study.schema import TrainSettings
from capsweep.training.muon import muon

_MOMENTUM, _MOMENTS = ("momentum",), ("exp_avg", "exp_avg_sq", "step")


class Optimiser:
    """`state` is keyed by a parameter's number and a kind, as in `3/exp_avg`."""

    def __init__(self, net: nn.Module, settings: TrainSettings) -> None:
        self.name, self.parameters = settings.optimizer, list(net.parameters())
        decayed = {id(weights) for weights in _weights(net)}
        self.decays = [settings.weight_decay * (id(one) in decayed) for one in self.parameters]
        self.kinds = _MOMENTUM if self.name == "sgd" else _MOMENTS
        layers = (m for m in net.modules() if isinstance(m, nn.Conv2d | nn.Linear))
        of_muon = {id(layer.weight) for layer in layers} if self.name == "muon" else set()
        self.by_muon = [id(one) in of_muon for one in self.parameters]
        self.state = {
            f"{index}/{kind}": parameter.new_zeros((), dtype=torch.float32)
            if kind == "step"
            else torch.zeros_like(parameter)
            for index, parameter in enumerate(self.parameters)
            for kind in (_MOMENTUM if self.by_muon[index] else self.kinds)
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            self.state[key].copy_(tensor)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, lr: Tensor) -> None:
        by_decay: dict[float, dict[int, tuple[Tensor, Tensor]]] = {}
        for index, parameter in enumerate(self.parameters):
            if (gradient := parameter.grad) is None:
                continue
            if self.by_muon[index]:
                muon(parameter, gradient, self.state[f"{index}/momentum"], lr, self.decays[index])
            else:
                by_decay.setdefault(self.decays[index], {})[index] = (parameter, gradient)
        for decay, moving in by_decay.items():
            states = [[self.state[f"{n}/{kind}"] for n in moving] for kind in self.kinds]
            parameters, gradients = map(list, zip(*moving.values(), strict=True))
            self._update(parameters, gradients, states, lr=lr, weight_decay=decay)

    def _update(self, weights: list, gradients: list, states: list, **shared: Any) -> None:
        shared |= {"fused": True, "maximize": False}
        if self.name == "sgd":
            sgd(weights, gradients, states[0], **shared, momentum=0.9, dampening=0, nesterov=True)
            return
        shared |= {"amsgrad": False, "decoupled_weight_decay": self.name != "adam", "eps": 1e-8}
        means, squares, steps = states
        adam(weights, gradients, means, squares, [], steps, **shared, beta1=0.9, beta2=0.999)


def _weights(net: nn.Module) -> list[Tensor]:
    """Matrices and filters. Decay on a posterior's parameters would act as a second prior."""
    plain = (m for m in net.modules() if not isinstance(m, Connections | WeightNoise))
    return [one for module in plain for one in module.parameters(recurse=False) if one.ndim > 1]
