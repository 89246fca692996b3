"""What one image's forward pass costs: its arithmetic and its time."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from capsweep.evaluation.inference import for_evaluation
from capsweep.models.routing.base import CapsuleLayer

_WARM_UP = 5
_REPEATS = 30


@torch.no_grad()
def flops(net: nn.Module, image: Tensor) -> int:
    """Two for each multiply-add of a convolution, a matrix product or a sum of products.

    Votes are counted in their literal form, so the number does not depend on the kernel in use.
    """
    net = for_evaluation(net)
    forms = {layer: layer.form for layer in net.modules() if isinstance(layer, CapsuleLayer)}
    try:
        for layer in forms:
            layer.form = "literal"
        with sdpa_kernel(SDPBackend.MATH), _Counter() as counter:
            net(image)
    finally:
        for layer, form in forms.items():
            layer.form = form
    return counter.total


class _Counter(TorchDispatchMode):
    """The formulas of torch's `FlopCounterMode`, and `(a * b).sum()`, as routing has it."""

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry  # it imports Triton

        super().__init__()
        self.formulas = flop_registry
        self.total = 0
        self.products: dict[int, Tensor] = {}  # held, so that no other tensor takes their ids

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which costs every worker seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operation = func.overloadpacket
        if operation in self.formulas:
            self.total += self.formulas[operation](*args, **(kwargs or {}), out_val=result)
        elif operation is torch.ops.aten.mul:
            self.products[id(result)] = result
        elif operation is torch.ops.aten.sum and id(args[0]) in self.products:
            self.total += 2 * args[0].numel()
        return result


def latency(predict: Callable[[Tensor], Tensor], image: Tensor) -> float:
    """The median milliseconds for a batch of one, until its answer is on the CPU."""
    seconds = []
    for _ in range(_WARM_UP + _REPEATS):
        started = time.perf_counter()
        predict(image).cpu()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[_WARM_UP:])
