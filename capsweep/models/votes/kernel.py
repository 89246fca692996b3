"""Votes on a CPU, through `native/votes.c`. Shapes are those of `base.py`."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.geometry import Window
from capsweep.models.native.compiler import library_for, output
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, Moments, Votes

_SIZES = ("size", "kernel", "stride", "side", "parts", "parents", "batch", "threads")
_TENSORS = (
    *("active", "poses", "z", "weights"),
    *("support", "mean", "variance", "log_variance"),
    *("d_support", "d_mean", "d_variance", "d_log_variance"),
    *("d_active", "d_poses", "d_z", "d_weights"),
)


class _Job(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in (*_SIZES, "per_image", "second", "raw")),
        *((name, ctypes.c_double) for name in ("support_floor", "variance_floor")),
        *((name, ctypes.c_void_p) for name in _TENSORS),
    ]


def kernel_for(poses_HWICRB: Tensor) -> ctypes.CDLL | None:
    return library_for(poses_HWICRB, "votes.c", poses_HWICRB.shape[3])


class KernelVotes(Votes):
    """Making a vote again wherever it is needed costs less than storing it."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> Moments:
        return Moments(*_Moments.apply(*self._layer(), active_HWIB, z, True))

    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return _Moments.apply(*self._layer(), active_HWIB, z, False)

    def agreement(self, targets_PJQRB: Tensor) -> Tensor:
        return _Scores.apply(*self._layer(), targets_PJQRB, None, None)

    def distance(self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor) -> Tensor:
        return _Scores.apply(*self._layer(), None, centres_PJQRB, precisions_PJQRB)

    def _layer(self) -> tuple[Tensor, Tensor, Window]:
        return self.poses_HWICRB.contiguous(), self.all_weights().contiguous(), self.window


class _Call:
    """One layer's sizes, and calls of the kernel with them."""

    def __init__(self, poses: Tensor, weights: Tensor, window: Window, second: bool) -> None:
        size, _, parts, pose, _, batch = poses.shape
        side, parents = window.positions(size), weights.shape[2]
        self.poses, self.weights, self.second = poses, weights, second
        self.sizes = (size, window.kernel, window.stride, side, parts, parents, batch)
        self.PJB, self.PJQRB = (side**2, parents, batch), (side**2, parents, pose, pose, batch)
        self.PKIJB = (side**2, window.kernel**2, parts, parents, batch)

    def sums(self, active: Tensor | None, z: Tensor, raw: bool) -> dict[str, Tensor]:
        shapes: dict[str, tuple[int, ...]] = {"support": self.PJB, "mean": self.PJQRB}
        shapes |= {"variance": self.PJQRB, "log_variance": self.PJB} if self.second else {}
        outputs = {name: output(self.poses, shape) for name, shape in shapes.items()}
        wanted = {name: t for name, t in outputs.items() if not (raw and name == "log_variance")}
        self.run("sum_votes", z.ndim == 5, raw, active=active, z=z, **wanted)
        return wanted

    def gradients(self, z: Tensor, raw: bool, **tensors: Tensor | None) -> tuple[Tensor, Tensor]:
        d_poses, d_weights = output(self.poses, self.poses.shape), torch.zeros_like(self.weights)
        self.run(
            "score_votes", z.ndim == 5, raw, z=z, d_poses=d_poses, d_weights=d_weights, **tensors
        )
        return d_poses, d_weights

    def run(self, function: str, per_image: bool, raw: bool, **tensors: Tensor | None) -> None:
        tensors |= {"poses": self.poses, "weights": self.weights}
        held = {n: t.to(self.poses.dtype).contiguous() for n, t in tensors.items() if t is not None}
        job = _Job(
            *(*self.sizes, torch.get_num_threads(), per_image, self.second, raw),
            *(SUPPORT_FLOOR, VARIANCE_FLOOR),
            **{name: tensor.data_ptr() for name, tensor in held.items()},
        )
        if getattr(kernel_for(self.poses), function)(ctypes.byref(job)):
            raise MemoryError("the capsule kernel could not allocate memory")


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        poses: Tensor,
        weights: Tensor,
        window: Window,
        active: Tensor,
        z: Tensor,
        second: bool,
    ) -> tuple[Tensor, ...]:
        outputs = _Call(poses, weights, window, second).sums(active, z, raw=False)
        ctx.save_for_backward(poses, weights, active, z, *outputs.values())
        ctx.set_materialize_grads(False)
        ctx.window, ctx.second, ctx.names = window, second, list(outputs)
        return tuple(outputs.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        poses, weights, active, z, *outputs = ctx.saved_tensors
        d_active, d_z = poses.new_empty(active.shape), None
        if ctx.needs_input_grad[4]:
            d_z = output(poses, z.shape) if z.ndim == 5 else poses.new_zeros(z.shape)
        tensors = dict(zip(ctx.names, outputs, strict=True))
        tensors |= {f"d_{name}": d for name, d in zip(ctx.names, d_outputs, strict=True)}
        d_poses, d_weights = _Call(poses, weights, ctx.window, ctx.second).gradients(
            z, False, active=active, d_active=d_active, d_z=d_z, **tensors
        )
        return d_poses, d_weights, None, d_active, d_z, None


class _Scores(torch.autograd.Function):
    """Either Σ v·linear, or Σ quadratic·(v − centre)², for every vote v."""

    @staticmethod
    def forward(
        ctx: Any,
        poses: Tensor,
        weights: Tensor,
        window: Window,
        linear: Tensor | None,
        centre: Tensor | None,
        quadratic: Tensor | None,
    ) -> Tensor:
        call = _Call(poses, weights, window, second=quadratic is not None)
        scores = output(poses, call.PKIJB)
        form = {"d_mean": linear, "mean": centre, "d_variance": quadratic}
        call.run("score_votes", True, True, d_z=scores, **form)
        ctx.save_for_backward(poses, weights, linear, centre, quadratic)
        ctx.window = window
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        poses, weights, linear, centre, quadratic = ctx.saved_tensors
        call = _Call(poses, weights, ctx.window, second=quadratic is not None)
        d_scores = d_scores.contiguous()
        d_layer = call.gradients(d_scores, True, d_mean=linear, mean=centre, d_variance=quadratic)
        total, first, *second = call.sums(None, d_scores, raw=True).values()
        if not second:
            return *d_layer, None, first, None, None
        centred = first - centre * total[:, :, None, None]
        return (
            *d_layer,
            None,
            None,
            -2 * quadratic * centred,
            second[0] - centre * (first + centred),
        )
