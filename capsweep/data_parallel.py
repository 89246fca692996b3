"""Data parallelism: the workers of one run compute together what one worker would."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

_Value = TypeVar("_Value")


class LostWorkerError(RuntimeError):
    """Another worker of the group stopped answering. That is no fault of the run's."""


@dataclass(frozen=True)
class WorkerGroup:
    """This worker's device, rank and world size. Several need torch's default process group."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, rows: Tensor) -> Tensor:
        """This worker's rows; all workers' shares together hold each row once."""
        return rows.tensor_split(self.size)[self.rank]

    def joined(self, share: Tensor, count: int) -> Tensor:
        """All `count` rows, from each worker's `share`. Gradients go back to the rows' worker."""
        if self.size == 1:
            return share
        places = torch.arange(count).tensor_split(self.size)
        first = sum(map(len, places[: self.rank]))
        rows = share.new_zeros(count, *share.shape[1:])
        rows[first : first + len(share)] = share
        return SumOverWorkers.apply(rows)

    def sum(self, values: Tensor) -> Tensor:
        """Add up over workers, in place."""
        return all_reduce(values) if self.size > 1 else values

    def gather(self, value: _Value) -> list[_Value]:
        """Every worker's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            try:
                dist.all_gather_object(values, value)
            except RuntimeError as error:
                raise LostWorkerError(str(error)) from error
        return values

    def sum_gradients(self, net: nn.Module) -> None:
        if self.size == 1:
            return
        gradients = [weights.grad for weights in net.parameters() if weights.grad is not None]
        total = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        parts = total.split([gradient.numel() for gradient in gradients])
        for gradient, part in zip(gradients, parts, strict=True):
            gradient.copy_(part.view_as(gradient))


def all_reduce(values: Tensor) -> Tensor:
    try:
        dist.all_reduce(values)
    except RuntimeError as error:
        raise LostWorkerError(str(error)) from error
    return values


class SumOverWorkers(torch.autograd.Function):
    """Every worker's loss depends on the sum, so the gradients are summed too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return all_reduce(values.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return all_reduce(gradient.clone(memory_format=torch.contiguous_format))
