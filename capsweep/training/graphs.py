"""`resources.cuda_graph`: a whole step as one CUDA graph, which runs of one shape share."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from capsweep.training.learner import Learner

_MOST_KEPT = 4  # each holds a step's worth of the GPU's memory
_WARM_UP_STEPS = 3  # they let libraries and Triton make what capturing forbids
_graphs: dict[str, "StepGraph"] = {}


class StepGraph:
    """Has a learner of its own, since a graph is tied to the addresses of its tensors."""

    def __init__(self, like: Learner, example: Sequence[Tensor]) -> None:
        self.learner = copy.deepcopy(like)
        self.learner.net.train()
        self.inputs = [tensor.clone() for tensor in example]
        self._replay = _capture(lambda: self.learner.step(*self.inputs), example[0].device)

    @contextmanager
    def standing_in_for(self, learner: Learner) -> Iterator[Callable[..., Tensor]]:
        """Yields a function like `learner.step`. Afterwards the learner is as if it had stepped."""
        _copy(learner.tensors(), self.learner.tensors())
        yield self._step
        _copy(self.learner.tensors(), learner.tensors())

    def _step(self, *inputs: Tensor) -> Tensor:
        _copy(inputs, self.inputs)
        return self._replay()


def graph_for(shape: str, learner: Learner, example: Sequence[Tensor]) -> StepGraph:
    """`shape` is equal for learners that differ in the values of their tensors alone."""
    key = repr((shape, learner.batch, [tensor.shape for tensor in example], learner.team))
    _graphs[key] = _graphs.pop(key) if key in _graphs else StepGraph(learner, example)
    if len(_graphs) > _MOST_KEPT:
        del _graphs[next(iter(_graphs))]
    return _graphs[key]


def _capture(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Off a GPU the step is simply called, which is how all but this function is tested."""
    if device.type != "cuda":
        return step
    with torch.random.fork_rng([device]):  # a run must not depend on whether it had to capture
        side, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_STEPS):
                step()
        torch.cuda.current_stream(device).wait_stream(side)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            losses = step()

    def replay() -> Tensor:
        graph.replay()
        return losses

    return replay


@torch.no_grad()
def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
