"""Fused Adam on plain tensors, with torch's defaults.

`torch.optim.Adam` imports the compiler, which costs every worker three seconds, and makes its
state on the first step, which a CUDA graph could not share.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

_KINDS = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    """`state` is keyed by a parameter's number and a kind, as in `3/exp_avg`."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.state: dict[str, Tensor] = {}
        for index, parameter in enumerate(self.parameters):
            self.state[f"{index}/step"] = parameter.new_zeros((), dtype=torch.float32)
            self.state |= {f"{index}/{kind}": torch.zeros_like(parameter) for kind in _KINDS[1:]}

    def load(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            self.state[key].copy_(tensor)

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, lr: Tensor) -> None:
        moving = {n: p for n, p in enumerate(self.parameters) if p.grad is not None}
        steps, means, squares = ([self.state[f"{n}/{kind}"] for n in moving] for kind in _KINDS)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        adam(
            *(list(moving.values()), gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
