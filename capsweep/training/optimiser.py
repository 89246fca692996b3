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
from capsweep.models.timm_classifier import TimmClassifier
from capsweep.study.train_settings import TrainSettings
from capsweep.training.muon import muon

_MOMENTUM = ("momentum",)
_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


class Optimiser:
    """`state` is keyed by a parameter's number and a kind, as in `3/exp_avg`."""

    def __init__(self, net: nn.Module, settings: TrainSettings) -> None:
        self.name = settings.optimizer
        self.kinds = _MOMENTUM if self.name == "sgd" else _MOMENTS
        self.parameters = list(net.parameters())
        decayed = _decayed_ids(net)
        of_muon = _muon_ids(net) if self.name == "muon" else set()
        factors = net.lr_factors() if isinstance(net, TimmClassifier) else {}
        self.factors = [factors.get(id(parameter), 1) for parameter in self.parameters]
        self.decays: list[float] = []
        self.by_muon: list[bool] = []
        self.state: dict[str, Tensor] = {}
        for index, parameter in enumerate(self.parameters):
            by_muon = id(parameter) in of_muon
            self.by_muon.append(by_muon)
            self.decays.append(settings.weight_decay if id(parameter) in decayed else 0.0)
            kinds = _MOMENTUM if by_muon else self.kinds
            for kind in kinds:
                if kind == "step":
                    self.state[f"{index}/{kind}"] = parameter.new_zeros((), dtype=torch.float32)
                else:
                    self.state[f"{index}/{kind}"] = torch.zeros_like(parameter)

    def load(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            self.state[key].copy_(tensor)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, lr: Tensor) -> None:
        groups: dict[tuple[float, float], list[int]] = {}
        for index, parameter in enumerate(self.parameters):
            gradient = parameter.grad
            if gradient is None:
                continue
            factor, decay = self.factors[index], self.decays[index]
            if self.by_muon[index]:
                momentum = self.state[f"{index}/momentum"]
                muon(parameter, gradient, momentum, _times(lr, factor), decay)
            else:
                groups.setdefault((factor, decay), []).append(index)
        for (factor, decay), indices in groups.items():
            self._update(indices, _times(lr, factor), decay)

    def _update(self, indices: list[int], lr: Tensor, decay: float) -> None:
        """One fused update of the parameters with these numbers."""
        weights: list[Any] = [self.parameters[index] for index in indices]
        gradients = [parameter.grad for parameter in weights]
        options: dict[str, Any] = {"lr": lr, "weight_decay": decay, "fused": True}
        options["maximize"] = False
        if self.name == "sgd":
            momenta = self._states("momentum", indices)
            sgd(weights, gradients, momenta, **options, momentum=0.9, dampening=0, nesterov=True)
            return
        options |= {"amsgrad": False, "decoupled_weight_decay": self.name != "adam", "eps": 1e-8}
        means = self._states("exp_avg", indices)
        squares = self._states("exp_avg_sq", indices)
        steps = self._states("step", indices)
        adam(weights, gradients, means, squares, [], steps, **options, beta1=0.9, beta2=0.999)

    def _states(self, kind: str, indices: list[int]) -> list[Any]:
        return [self.state[f"{index}/{kind}"] for index in indices]


def _times(lr: Tensor, factor: float) -> Tensor:
    return lr if factor == 1 else lr * factor


def _decayed_ids(net: nn.Module) -> set[int]:
    """Matrices and filters. Decay on a posterior's parameters would act as a second prior."""
    ids = set()
    for module in net.modules():
        if isinstance(module, Connections | WeightNoise):
            continue
        for parameter in module.parameters(recurse=False):
            if parameter.ndim > 1:
                ids.add(id(parameter))
    return ids


def _muon_ids(net: nn.Module) -> set[int]:
    """The weights of convolutions and linear layers."""
    return {id(layer.weight) for layer in net.modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
