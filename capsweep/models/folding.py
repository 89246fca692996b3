"""A capsule network for inference alone, with what does not depend on the image done once."""

import copy
from typing import TYPE_CHECKING

import torch
from torch import nn

from capsweep.models.normalisation import GridNorm
from capsweep.models.priors.base import Connections
from capsweep.models.priors.uniform import FixedConnections

if TYPE_CHECKING:
    from capsweep.models.capsnet import CapsNet


@torch.no_grad()
def fold(net: "CapsNet") -> "CapsNet":
    """The mean z becomes a constant, and the three widest normalisations go into the weights.

    Those between routing layers stay: they scale each entry of a pose, which no W can do.
    """
    net = copy.deepcopy(net).eval().requires_grad_(False)
    primary = net.primary
    if primary.stem is None:
        primary.norm = _absorb(primary.conv, primary.norm)
    net.pose_norms[0] = _absorb(primary.to_poses, net.pose_norms[0])
    if primary.to_logits is not None:
        net.logit_norms[0] = _absorb(primary.to_logits, net.logit_norms[0])
    for layer in net.layers:
        if isinstance(connections := getattr(layer, "connections", None), Connections):
            layer.connections = FixedConnections(connections())
    return net.eval()


def _absorb(layer: nn.Conv2d | nn.Linear, norm: nn.Module) -> nn.Module:
    """Returns what is left of `norm`."""
    if isinstance(norm, GridNorm):
        each = len(layer.weight) // norm.num_features  # a type's entries may share theirs
        scale, shift = (part[:, None].expand(-1, each).flatten() for part in norm.as_affine())
        layer.weight *= scale.view(-1, *[1] * (layer.weight.ndim - 1))
        layer.bias = nn.Parameter(shift, requires_grad=False)
    return nn.Identity()
