"""`resources.cuda_graph`: a whole step as one CUDA graph, which runs of one shape share."""

import copy
import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from capsweep.training.step import Learner

_WARM_UP_STEPS = 3  # they let libraries and Triton make what capturing forbids

# A graph holds a step's worth of the GPU's memory. So it lives only as long as a learner that
# used it, except for the latest, which the next run may share.
_graphs: "weakref.WeakValueDictionary[str, StepGraph]" = weakref.WeakValueDictionary()
_users: "weakref.WeakKeyDictionary[Learner, StepGraph]" = weakref.WeakKeyDictionary()
_latest: list["StepGraph"] = []
_streams: list[tuple[torch.cuda.Stream, "weakref.ref[torch.cuda.CUDAGraph]"]] = []


class StepGraph:
    """Has a learner of its own, since a graph is tied to the addresses of its tensors."""

    def __init__(self, like: Learner, example: Sequence[Tensor]) -> None:
        learner = self.learner = copy.deepcopy(like)
        inputs = self.inputs = [tensor.clone() for tensor in example]
        learner.net.train()
        self._replay = _capture(lambda: learner.step(*inputs), example[0].device)

    @contextmanager
    def standing_in_for(self, learner: Learner) -> Iterator[Callable[..., Tensor]]:
        """Yields a function like `learner.step`. Afterwards the learner is as if it had stepped."""
        _copy(learner.tensors(), self.learner.tensors())
        yield self._step
        _copy(self.learner.tensors(), learner.tensors())
        for ours, theirs in zip(
            self.learner.net.parameters(), learner.net.parameters(), strict=True
        ):
            theirs.grad = None if ours.grad is None else ours.grad.clone()

    def _step(self, *inputs: Tensor) -> Tensor:
        _copy(inputs, self.inputs)
        return self._replay()


def graph_for(shape: str, learner: Learner, example: Sequence[Tensor]) -> StepGraph:
    """A graph of the learner's step. Learners of one `shape` differ only in tensors' values."""
    forms = []
    for module in learner.net.modules():
        forms.append((type(module).__name__, getattr(module, "form", None)))
    input_shapes = [tensor.shape for tensor in example]
    key = repr((shape, forms, learner.batch, input_shapes, learner.group))
    graph = _graphs.get(key)
    if graph is None:
        release()
        graph = StepGraph(learner, example)
        _graphs[key] = graph
    _users[learner] = graph
    _latest[:] = [graph]
    return graph


def release() -> None:
    """Free the graphs that no run uses. NCCL's group cannot end while a graph holds it."""
    _latest.clear()
    if _graphs:
        gc.collect()  # now, since a graph that is freed during a capture spoils that capture


def _capture(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Off a GPU the step is simply called, which is how all but this function is tested."""
    if device.type != "cuda":
        return step
    # A run's random numbers must not depend on whether it had to capture.
    with torch.cuda.device(device), torch.random.fork_rng([device]):
        graph = torch.cuda.CUDAGraph()
        side = _stream_for(graph)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_STEPS):
                step()
        torch.cuda.current_stream().wait_stream(side)
        # `graph` alone would leave the side stream current if the capture failed.
        with (
            torch.cuda.stream(side),
            torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
        ):
            losses = step()

    def replay() -> Tensor:
        graph.replay()
        return losses

    return replay


def _stream_for(graph: torch.cuda.CUDAGraph) -> torch.cuda.Stream:
    """A stream that no other live graph was captured on, and an old one where possible.

    cuBLAS has a workspace for each stream. Old versions of torch never free it, and new ones free
    it with any graph of that stream.
    """
    here = torch.cuda.current_device()
    for place, (stream, owner) in enumerate(_streams):
        if owner() is None and stream.device_index == here:
            _streams[place] = stream, weakref.ref(graph)
            return stream
    _streams.append((torch.cuda.Stream(), weakref.ref(graph)))
    return _streams[-1][0]


@torch.no_grad()
def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
