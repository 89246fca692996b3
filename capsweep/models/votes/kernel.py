"""Votes on a CPU, through `native/votes.c` and `gradients.c`. Shapes are those of `base.py`."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.geometry import Window
from capsweep.models.native.compiler import call, library_for
from capsweep.models.native.memory import output
from capsweep.models.votes.base import SUPPORT_FLOOR, VARIANCE_FLOOR, VoteMoments, Votes

_MOMENTS = ("support", "mean", "variance", "log_variance")
_FORM = ("centre", "linear", "quadratic", "offset")
_TENSORS = ("active", "poses", "z", "weights", *_MOMENTS, *_FORM)  # in the order of `layer.h`
Named = dict[str, Tensor | None]


def kernel_for(poses_HWICRB: Tensor) -> ctypes.CDLL | None:
    return library_for(poses_HWICRB, "votes.c", poses_HWICRB.shape[3])


class KernelVotes(Votes):
    """Making a vote again wherever it is needed costs less than storing it."""

    def moments(self, active_HWIB: Tensor, z: Tensor) -> VoteMoments:
        return VoteMoments(*_Moments.apply(*self._layer(), active_HWIB, _distinct(z), True))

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


def _over_threads(of_each: Tensor) -> Tensor:
    return of_each[0] if len(of_each) == 1 else of_each.sum(0)


class _Call:
    """One layer's sizes, and calls of the kernel with them."""

    def __init__(self, poses: Tensor, weights: Tensor, window: Window, second: bool) -> None:
        height, width, parts, pose, _, batch = poses.shape
        rows, columns = window.positions((height, width))
        positions = rows * columns
        parents = weights.shape[2]
        self.poses = poses
        self.weights = weights
        self.second = second  # whether second moments or quadratic terms are computed
        self.threads = torch.get_num_threads()
        grids = (height, width, *window.sides, window.stride, rows, columns)
        self.sizes = (*grids, parts, parents, batch, self.threads)
        self.PKIJB = (positions, window.area, parts, parents, batch)
        PJB = (positions, parents, batch)
        PJQRB = (positions, parents, pose, pose, batch)
        self.shapes: dict[str, tuple[int, ...]] = {
            "support": PJB,
            "mean": PJQRB,
            "variance": PJQRB,
            "log_variance": PJB,
            "centre": PJQRB,
            "linear": PJQRB,
            "quadratic": PJQRB,
            "offset": PJB,
            "active": (height, width, parts, batch),
            "poses": poses.shape,
            "z": self.PKIJB,
        }

    def new(self, *names: str) -> dict[str, Any]:
        return {name: output(self.poses, self.shapes[name]) for name in names}

    def read(self, **tensors: Tensor | None) -> Named:
        """The tensors, laid out for the kernel. One that does not fit the layer raises here."""
        ready: Named = {}
        for name, tensor in tensors.items():
            if tensor is not None:
                shape = self._shape(name, tensor)
                if tensor.shape != shape or tensor.dtype != self.poses.dtype:
                    tensor = tensor.to(self.poses.dtype).expand(shape)
                ready[name] = tensor.contiguous()
        return ready

    def gradients(self, values: Named, gradients: Named) -> tuple[Tensor, Tensor]:
        """The gradients of the poses and the weights. The others are written into `gradients`."""
        own = self.new("poses")
        own["weights"] = self.poses.new_empty(self.threads, *self.weights.shape)
        self.run("gradients.c", "vote_gradients", values, gradients | own)
        return own["poses"], _over_threads(own["weights"])

    def run(self, file: str, function: str, values: Named, gradients: Named) -> None:
        values = values | {"poses": self.poses, "weights": self.weights}
        z = values.get("z")
        z_is_per_image = z is None or z.ndim == 5
        z_is_per_position = z is None or len(z) > 1
        flags = (z_is_per_image, z_is_per_position, self.second)
        tensors = [*map(values.get, _TENSORS), *map(gradients.get, _TENSORS)]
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
        inputs = layer.read(active=active, z=z)
        outputs = layer.new(*_MOMENTS) if second else layer.new("support", "mean")
        layer.run("votes.c", "sum_votes", inputs | outputs, {})
        ctx.save_for_backward(poses, weights, *inputs.values(), *outputs.values())
        ctx.set_materialize_grads(False)
        ctx.window = window
        ctx.second = second
        return tuple(outputs.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        poses, weights, active, z, *outputs = ctx.saved_tensors
        layer = _Call(poses, weights, ctx.window, ctx.second)
        d_inputs = layer.new("active") if ctx.needs_input_grad[3] else {}
        if ctx.needs_input_grad[4] and z.ndim == 5:
            d_inputs |= layer.new("z")
        elif ctx.needs_input_grad[4]:
            d_inputs["z"] = z.new_zeros(layer.threads, *z.shape)
        d_layer = layer.gradients(
            {"active": active, "z": z, **dict(zip(_MOMENTS, outputs, strict=False))},
            d_inputs | layer.read(**dict(zip(_MOMENTS, d_outputs, strict=False))),
        )
        if z.ndim == 4 and "z" in d_inputs:
            d_inputs["z"] = _over_threads(d_inputs["z"])
        return *d_layer, None, d_inputs.get("active"), d_inputs.get("z"), None


class _Scores(torch.autograd.Function):
    """Either Σ linear·v, or offset + Σ quadratic·(v − centre)², for every vote v."""

    @staticmethod
    def forward(
        ctx: Any, poses: Tensor, weights: Tensor, window: Window, *given: Tensor | None
    ) -> Tensor:
        layer = _Call(poses, weights, window, second=given[0] is not None)
        form = layer.read(**dict(zip(_FORM, given, strict=True)))
        scores = layer.new("z")
        layer.run("votes.c", "score_votes", form | scores, {})
        ctx.save_for_backward(poses, weights, *form.values())
        ctx.window = window
        ctx.names = list(form)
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
