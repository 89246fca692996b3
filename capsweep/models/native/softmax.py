"""The softmax over each part's parents for every image, through `softmax.c`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsweep.models.native.compiler import call
from capsweep.models.native.memory import output


class LinkSoftmax(torch.autograd.Function):
    """For [links, parts, parents, batch]. Group g has the `members` from `starts[g]` on."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, starts: Tensor, members: Tensor) -> Tensor:
        z = _pass(starts, members, logits.contiguous(), None)
        ctx.save_for_backward(starts, members, z)
        return z

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_z: Tensor) -> tuple[Tensor, None, None]:
        starts, members, z = ctx.saved_tensors
        return _pass(starts, members, d_z.contiguous(), z), None, None


def _pass(starts: Tensor, members: Tensor, given: Tensor, z: Tensor | None) -> Tensor:
    out = output(given, given.shape)
    sizes = (len(starts) - 1, *given.shape[1:], torch.get_num_threads())
    call(out, "softmax.c", "softmax", *sizes, starts, members, given, z, out)
    return out
