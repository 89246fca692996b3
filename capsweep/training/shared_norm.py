"""Batch normalisation over all the workers of a run."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from capsweep.data_parallel import SumOverWorkers
from capsweep.models.normalisation import GridNorm


def share_batch_statistics(net: nn.Module) -> None:
    """torch's `SyncBatchNorm` refuses CPU tensors, so the layers get our own forward."""
    for module in net.modules():
        if isinstance(module, _BatchNorm):
            module.forward = _SharedNorm(module)  # type: ignore[method-assign, assignment]


class _SharedNorm:
    """A batch normalisation's forward pass, with statistics over every worker's images."""

    def __init__(self, norm: _BatchNorm) -> None:
        self.norm = norm
        self.alone = norm.forward

    def __call__(self, inputs: Tensor) -> Tensor:
        norm = self.norm
        if not norm.training and norm.running_mean is not None:
            return self.alone(inputs)
        rows = norm.rows(inputs) if isinstance(norm, GridNorm) else inputs
        rows = rows.reshape(len(rows), norm.num_features, -1)
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))  # under mixed precision

        # One exchange: sums in float64, where the subtraction below is harmless.
        variance, mean = torch.var_mean(rows, (0, 2), correction=0)
        variance, mean = variance.double(), mean.double()
        local = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        count, total, squares = SumOverWorkers.apply(local * (rows.numel() // rows.shape[1]))
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        self._track(mean.detach(), (variance * count / (count - 1)).detach())

        scale = (variance + norm.eps).rsqrt().to(rows.dtype)
        if norm.weight is not None:
            scale = scale * norm.weight
        outputs = (rows - mean.to(rows.dtype)[:, None]) * scale[:, None]
        if norm.bias is not None:
            outputs = outputs + norm.bias[:, None]
        if isinstance(norm, GridNorm) and norm.relu:
            outputs = outputs.relu()
        if type(norm).__name__ == "BatchNormAct2d":  # timm's, which holds the activation
            return norm.act(norm.drop(outputs.view_as(inputs)))  # type: ignore[operator]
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
