"""The ways of computing a layer's votes. They differ in speed, and in rounding alone."""

import pkgutil
from typing import Literal

from torch import Tensor

from capsweep.models.geometry import Window
from capsweep.models.votes.base import Votes
from capsweep.models.votes.factored import FactoredVotes
from capsweep.models.votes.kernel import KernelVotes, kernel_for
from capsweep.models.votes.literal import FormedVotes

Form = Literal["auto", "factored", "literal", "triton"]


def cast_votes(form: Form, poses_HWICRB: Tensor, weights_KIJCQ: Tensor, window: Window) -> Votes:
    """`auto` is the compiled kernel where there is one, else the factored form."""
    kind: type[Votes] = FormedVotes if form == "literal" else FactoredVotes
    if form == "auto" and kernel_for(poses_HWICRB) is not None:
        kind = KernelVotes
    elif form == "triton":
        kind = pkgutil.resolve_name("capsweep.models.votes.fused:FusedVotes")
    return kind(poses_HWICRB, weights_KIJCQ, window)
