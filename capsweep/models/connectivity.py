"""Which parts vote for which parents, and normalising over either.

Shapes: P parent positions; K window offsets; E links, each a position and an offset; I part types;
J parent types.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from capsweep.models.geometry import LayerShape
from capsweep.models.native.compiler import library_for
from capsweep.models.native.softmax import LinkSoftmax


def window_entries(layer: LayerShape) -> tuple[Tensor, Tensor]:
    """[P·K] each: the position of the padded grid that an entry reads, and whether it has parts."""
    has_parts = F.pad(torch.ones(layer.grid, dtype=torch.bool, device="cpu"), [layer.padding] * 4)
    places = torch.arange(has_parts.numel(), device="cpu").view(has_parts.shape)
    for axis, kernel in enumerate(layer.window.sides):
        places = places.unfold(axis, kernel, layer.window.stride)
    read = places.flatten()
    return read, has_parts.flatten()[read]


def shared_offsets(layer: LayerShape) -> Tensor:
    """For connections that all positions share: a key for each offset of the window.

    Offsets that lie whole strides apart hold the same part, for different parents, so they have one
    key. The class layer has one offset, as its matrices do.
    """
    height, width = (1, 1) if layer.is_last else layer.window.sides
    stride = layer.window.stride
    rows = torch.arange(height, device="cpu") % stride
    columns = torch.arange(width, device="cpu") % stride
    return (rows[:, None] * stride + columns).flatten()


def expected_support(layer: LayerShape) -> float:
    """E(S) of De Sousa Ribeiro et al. 2020, Equation 13: the parts that vote, for each parent."""
    read, real = window_entries(layer)
    return len(read[real].unique()) * layer.parts / (layer.positions * layer.parents)


class Groups(nn.Module):
    """Sets of connections [E, I, J, ...]: those that share a key over E, and all of one `axis`.

    Keyed by the part's position with the axis J, a group holds all of one part's parents: every
    type at every position whose window holds the part.
    """

    group_E: Tensor
    members_E: Tensor  # the links, group by group
    starts: Tensor  # of each group among them, and the last one's end

    def __init__(self, keys_E: Tensor, axis: int) -> None:
        super().__init__()
        keys, group_E, sizes = keys_E.unique(return_inverse=True, return_counts=True)
        self.register_buffer("group_E", group_E, persistent=False)
        self.register_buffer("members_E", group_E.argsort(stable=True), persistent=False)
        self.register_buffer("starts", F.pad(sizes.cumsum(0), [1, 0]), persistent=False)
        self.count = len(keys)
        self.axis = axis

    def total(self, values: Tensor) -> Tensor:
        """Each group's sum, with `axis` kept at length one."""
        within = values.sum(self.axis, keepdim=True)
        return within.new_zeros(self.count, *within.shape[1:]).index_add(0, self.group_E, within)

    def spread(self, of_groups: Tensor) -> Tensor:
        """The reverse of `total`'s indexing; it broadcasts against the connections."""
        return of_groups.index_select(0, self.group_E)

    def softmax(self, logits: Tensor) -> Tensor:
        over_parents = self.axis == 2 and len(logits) == len(self.group_E)
        if over_parents and library_for(logits, "softmax.c") is not None:
            if logits.ndim == 4:
                return LinkSoftmax.apply(logits, self.starts, self.members_E)
            if logits.ndim == 3:  # without images, the part types fill the kernel's vectors
                z_EJI = LinkSoftmax.apply(logits.mT[:, None], self.starts, self.members_E)
                return z_EJI.squeeze(1).mT.contiguous()
        return _Softmax.apply(logits, self)


class _Softmax(torch.autograd.Function):
    """Written out, because autograd would keep three more tensors of the connections' size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, groups: Groups) -> Tensor:
        within = logits.amax(groups.axis, keepdim=True)
        index = groups.group_E.view(-1, *[1] * (within.ndim - 1)).expand_as(within)
        largest = within.new_zeros(groups.count, *within.shape[1:])
        largest = largest.scatter_reduce(0, index, within, "amax", include_self=False)
        z = (logits - groups.spread(largest)).exp_()
        z = z.mul_(groups.spread(groups.total(z).reciprocal()))
        ctx.save_for_backward(z)
        ctx.groups = groups
        return z

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_z: Tensor) -> tuple[Tensor, None]:
        (z,) = ctx.saved_tensors
        groups = ctx.groups
        product = z * d_z
        return product.addcmul_(z, groups.spread(-groups.total(product))), None
