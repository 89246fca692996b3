"""Votes on a CPU, through `native/votes.c` and `gradients.c`. Shapes are those of `base.py`."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.geometry import Window
from capsweep.models.native.compiler import call, library_for
from capsweep.models.native.memory import output
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, Moments, Votes

_MOMENTS = ("support", "mean", "variance", "log_variance")
_FORM = ("centre", "linear", "quadratic", "offset")
_TENSORS = ("active", "poses", "z", "weights", *_MOMENTS, *_FORM)  # in the order of `layer.h`
Named = dict[str, Tensor | None]


def kernel_for(poses_HWICRB: Tensor) -> ctypes.CDLL | None:
    return library_for(poses_HWICRB, "votes.c", poses_HWICRB.shape[3])


class KernelVotes(Votes):
    """Making a vote again wherever it is needed costs less than storing it."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> Moments:
        return Moments(*_Moments.apply(*self._layer(), active_HWIB, _distinct(z), True))

    def mean(self, active_HWIB: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return _Moments.apply(*self._layer(), active_HWIB, _distinct(z), False)

    def agreement(self, targets_PJQRB: Tensor) -> Tensor:
        return _Scores.apply(*self._layer(), None, targets_PJQRB, None, None)

    def distance(self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor) -> Tensor:
        return _Scores.apply(*self._layer(), centres_PJQRB, None, precisions_PJQRB, None)

    def shifted_distance(
        self, centres_PJQRB: Tensor, precisions_PJQRB: Tensor, offsets_PJB: Tensor
    ) -> Tensor:
        return _Scores.apply(*self._layer(), centres_PJQRB, None, precisions_PJQRB, offsets_PJB)

    def _layer(self) -> tuple[Tensor, Tensor, Window]:
        return self.poses_HWICRB.contiguous(), self.all_weights().contiguous(), self.window


def _distinct(z: Tensor) -> Tensor:
    """A z that is expanded over the positions is read, and its gradient summed, as one."""
    return z[:1] if z.ndim == 4 and z.stride(0) == 0 else z


class _Call:
    """One layer's sizes, and calls of the kernel with them."""

    def __init__(self, poses: Tensor, weights: Tensor, window: Window, second: bool) -> None:
        size, _, parts, pose, _, batch = poses.shape
        side, parents, offsets = window.positions(size), weights.shape[2], window.kernel**2
        self.poses, self.weights, self.second = poses, weights, second
        self.threads = torch.get_num_threads()
        self.sizes = (size, window.kernel, window.stride, side, parts, parents, batch, self.threads)
        self.PKIJB = (side**2, offsets, parts, parents, batch)
        self.shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys((*_MOMENTS, *_FORM), (side**2, parents, pose, pose, batch)),
            **dict.fromkeys(("support", "log_variance", "offset"), (side**2, parents, batch)),
            "active": (size, size, parts, batch),
            "poses": poses.shape,
            "z": self.PKIJB,
        }

    def new(self, *names: str) -> dict[str, Any]:
        return {name: output(self.poses, self.shapes[name]) for name in names}

    def read(self, **tensors: Tensor | None) -> Named:
        """As the kernel reads them. One that does not fit the layer is an error here."""
        return {
            name: tensor.to(self.poses.dtype).expand(self._shape(name, tensor)).contiguous()
            for name, tensor in tensors.items()
            if tensor is not None
        }

    def gradients(self, values: Named, gradients: Named) -> tuple[Tensor, Tensor]:
        """Of the poses and the weights. The others are written into `gradients`."""
        own = self.new("poses") | {
            "weights": self.poses.new_empty(self.threads, *self.weights.shape)
        }
        self.run("gradients.c", "vote_gradients", values, gradients | own)
        return own["poses"], own["weights"].sum(0)

    def run(self, file: str, function: str, values: Named, gradients: Named) -> None:
        z, values = values.get("z"), values | {"poses": self.poses, "weights": self.weights}
        flags = (z is None or z.ndim == 5, z is None or len(z) > 1, self.second)
        tensors = (named.get(name) for named in (values, gradients) for name in _TENSORS)
        fields = (*self.sizes, *flags, SUPPORT_FLOOR, VARIANCE_FLOOR, *tensors)
        call(self.poses, file, function, *fields, pose=self.poses.shape[3])

    def _shape(self, name: str, tensor: Tensor) -> tuple[int, ...]:
        if name == "z" and tensor.ndim == 4:
            return (1 if len(tensor) == 1 else self.PKIJB[0], *self.PKIJB[1:4])
        return self.shapes[name]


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
        layer = _Call(poses, weights, window, second)
        inputs, outputs = layer.read(active=active, z=z), layer.new(*_MOMENTS[: 4 if second else 2])
        layer.run("votes.c", "sum_votes", inputs | outputs, {})
        ctx.save_for_backward(poses, weights, *inputs.values(), *outputs.values())
        ctx.set_materialize_grads(False)
        ctx.window, ctx.second = window, second
        return tuple(outputs.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        poses, weights, active, z, *outputs = ctx.saved_tensors
        layer = _Call(poses, weights, ctx.window, ctx.second)
        d_inputs = layer.new("active") if ctx.needs_input_grad[3] else {}
        if ctx.needs_input_grad[4]:
            d_inputs |= (
                layer.new("z") if z.ndim == 5 else {"z": z.new_zeros(layer.threads, *z.shape)}
            )
        d_layer = layer.gradients(
            {"active": active, "z": z, **dict(zip(_MOMENTS, outputs, strict=False))},
            d_inputs | layer.read(**dict(zip(_MOMENTS, d_outputs, strict=False))),
        )
        if z.ndim == 4 and "z" in d_inputs:
            d_inputs["z"] = d_inputs["z"].sum(0)
        return *d_layer, None, d_inputs.get("active"), d_inputs.get("z"), None


class _Scores(torch.autograd.Function):
    """Either Σ linear·v, or offset + Σ quadratic·(v − centre)², for every vote v."""

    @staticmethod
    def forward(
        ctx: Any, poses: Tensor, weights: Tensor, window: Window, *given: Tensor | None
    ) -> Tensor:
        layer = _Call(poses, weights, window, second=given[0] is not None)
        form, scores = layer.read(**dict(zip(_FORM, given, strict=True))), layer.new("z")
        layer.run("votes.c", "score_votes", form | scores, {})
        ctx.save_for_backward(poses, weights, *form.values())
        ctx.window, ctx.names = window, list(form)
        return scores["z"]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        poses, weights, *form = ctx.saved_tensors
        layer = _Call(poses, weights, ctx.window, second="centre" in ctx.names)
        d_form = layer.new(*ctx.names)
        values = dict(zip(ctx.names, form, strict=True))
        d_layer = layer.gradients(values, d_form | layer.read(z=d_scores))
        return *d_layer, None, *map(d_form.get, _FORM)
