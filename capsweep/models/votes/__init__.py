"""The ways of computing a layer's votes. They differ in speed, and in rounding alone."""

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
    if form == "literal":
        return FormedVotes(poses_HWICRB, weights_KIJCQ, window)
    if form == "triton":
        from capsweep.models.votes.fused import FusedVotes  # it imports Triton

        return FusedVotes(poses_HWICRB, weights_KIJCQ, window)
    if form == "auto" and kernel_for(poses_HWICRB) is not None:
        return KernelVotes(poses_HWICRB, weights_KIJCQ, window)
    return FactoredVotes(poses_HWICRB, weights_KIJCQ, window)
