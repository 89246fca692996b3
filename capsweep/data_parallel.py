"""Data parallelism: the workers of one run compute together what one worker would."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from capsweep.models.normalisation import GridNorm

_Value = TypeVar("_Value")


class LostWorkerError(RuntimeError):
    """Another worker of the team stopped answering. That is no fault of the run's."""


@dataclass(frozen=True)
class Team:
    """This worker's place. A team of more than one needs torch's default process group."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, rows: Tensor) -> Tensor:
        """This worker's rows; all workers' shares together hold each row once."""
        return rows.tensor_split(self.size)[self.rank]

    def sum(self, values: Tensor) -> Tensor:
        """Add up over workers, in place."""
        return _add_up(values) if self.size > 1 else values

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
        gradients = [p.grad for p in net.parameters() if p.grad is not None]
        total = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(
            gradients, total.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view_as(gradient))

    def share_batch_statistics(self, net: nn.Module) -> None:
        """torch's `SyncBatchNorm` refuses CPU tensors, so the layers get our own forward."""
        if self.size == 1:
            return
        for module in net.modules():
            if isinstance(module, _BatchNorm):
                module.forward = _SharedNorm(module)  # type: ignore[method-assign, assignment]


class _SharedNorm:
    """A batch normalisation's forward pass, with statistics over every worker's images."""

    def __init__(self, norm: _BatchNorm) -> None:
        self.norm, self.alone = norm, norm.forward

    def __call__(self, inputs: Tensor) -> Tensor:
        norm = self.norm
        if not norm.training and norm.running_mean is not None:
            return self.alone(inputs)
        rows = norm.rows(inputs) if isinstance(norm, GridNorm) else inputs
        rows = rows.reshape(len(rows), norm.num_features, -1)

        # One exchange: sums in float64, where the subtraction below is harmless.
        variance, mean = (part.double() for part in torch.var_mean(rows, (0, 2), correction=0))
        local = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        count, total, squares = _SumOverWorkers.apply(local * (rows.numel() // rows.shape[1]))
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        self._track(mean.detach(), (variance * count / (count - 1)).detach())

        scale = (variance + norm.eps).rsqrt().to(rows.dtype)
        if norm.weight is not None:
            scale = scale * norm.weight
        outputs = (rows - mean.to(rows.dtype)[:, None]) * scale[:, None]
        if norm.bias is not None:
            outputs = outputs + norm.bias[:, None]
        return outputs.view_as(inputs)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        norm = self.norm
        if isinstance(norm, GridNorm):
            norm.track(mean, variance)
            return
        if norm.running_mean is None or norm.running_var is None:
            return
        assert norm.num_batches_tracked is not None
        norm.num_batches_tracked += 1
        weight = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.to(norm.running_mean.dtype), weight)
        norm.running_var.lerp_(variance.to(norm.running_var.dtype), weight)


class _SumOverWorkers(torch.autograd.Function):
    """Every worker's loss depends on the sum, so the gradients are summed too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return _add_up(values.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _add_up(gradient.clone(memory_format=torch.contiguous_format))


def _add_up(values: Tensor) -> Tensor:
    try:
        dist.all_reduce(values)
    except RuntimeError as error:
        raise LostWorkerError(str(error)) from error
    return values
