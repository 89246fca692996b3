"""The memory of a training step at any batch size, from counting the tensors of two small steps."""

import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsweep.data_parallel import WorkerGroup
from capsweep.devices.timing import Case, Extent, step_inputs
from capsweep.models.timm_library import without_pretrained_weights
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.training.run import Run

_FEW = 2  # images in the first step
_MORE = 4  # and in the second


class Footprint(NamedTuple):
    """`bytes` is one worker's: weights, gradients, the optimiser's state and activations."""

    params: int
    bytes: int


def footprint(config: Config, extent: Extent, resources: Resources) -> Footprint:
    """Without a GPU's fast paths, since a run may always fall back from them."""
    device = torch.device("cuda" if resources.gpus_per_worker else "cpu")
    batch = min(config.train.batch_size, config.data.train_size or extent.train)
    images = batch * (1 + config.train.decoys) / resources.workers
    train = config.train.model_copy(update={"batch_size": _MORE * resources.workers, "decoys": 0})
    data = config.data.model_copy(update={"train_size": None})
    small = config.model_copy(update={"train": train, "data": data})
    case = Case(small, replace(extent, train=train.batch_size), resources)
    with without_pretrained_weights():
        run = case.run((), WorkerGroup(device))

    few = _bytes_in_a_step(run, _FEW)
    more = _bytes_in_a_step(run, _MORE)
    if len(few) != len(more):  # the steps cannot be compared operation by operation
        few, more = few.max(), more.max()
    for_an_image = (more - few) / (_MORE - _FEW)
    peak = np.max(more + (images - _MORE) * for_an_image)
    state = sum(tensor.nbytes for tensor in run.learner.tensors())
    return Footprint(run.params, state + int(peak))


def _bytes_in_a_step(run: Run, images: int) -> Any:
    """After each operation. The peak of a small step may lie elsewhere than that of a large one."""
    pixels, labels, draws, row = step_inputs(run)
    with LiveBytes() as live:
        for weights in run.net.parameters():  # a step keeps the last one's gradients for a while
            weights.grad = torch.empty_like(weights) if weights.requires_grad else None
        run.learner.step(pixels[:images], labels[:images], draws[:images], row)
    return np.array(live.totals)


class LiveBytes(TorchDispatchMode):
    """After each operation, the bytes held by tensors that were made inside this block."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.totals: list[int] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        new = _storages(result) - _storages([args, kwargs])
        for storage in new:
            self.sizes[storage] = storage.nbytes()
        if new:
            self.totals.append(sum(self.sizes.values()))
        return result


def _storages(values: Any) -> set[Any]:
    tensors = [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}
