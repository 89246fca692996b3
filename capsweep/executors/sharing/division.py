"""How many runs each study may have at once. All work it out from the same claims."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Amounts = Mapping[str, float]  # of "CPU" and "GPU"
_SLACK = 1e-6  # for fractions of a GPU


@dataclass(frozen=True)
class Claim:
    """What one study asks for, in runs."""

    id: str
    ray: str  # which Ray it runs on
    needs: dict[str, float]  # of one run
    wanted: int
    held: int
    place: float  # in the line; the lowest is served first


def divide(total: Amounts, claims: Iterable[Claim]) -> dict[str, int]:
    """Each gets one run in the order of the line, if that fits. The rest is shared out evenly.

    Evenly is by dominant resource fairness (Ghodsi et al., 2011).
    """
    line = sorted(claims, key=lambda claim: (claim.place, claim.id))
    shares = {claim.id: 0 for claim in line}
    left = dict(total)
    with_gpus: set[str] = set()

    def used(claim: Claim) -> float:
        parts = [amount / total[kind] for kind, amount in claim.needs.items() if total.get(kind)]
        return shares[claim.id] * max(parts, default=0)

    while line:
        claim = min(line, key=used)
        if shares[claim.id] >= claim.wanted or not _fit(claim, left, with_gpus):
            line.remove(claim)
            continue
        shares[claim.id] += 1
        _take(claim, 1, left, with_gpus)
    return shares


def free_for(claim: Claim, total: Amounts, others: Iterable[Claim]) -> float:
    """How many of its runs fit beside those that the others hold now."""
    left = dict(total)
    with_gpus: set[str] = set()
    for other in others:
        _take(other, other.held, left, with_gpus)
    return _fit(claim, left, with_gpus)


def _take(claim: Claim, runs: int, left: dict[str, float], with_gpus: set[str]) -> None:
    for kind, amount in claim.needs.items():
        left[kind] = left.get(kind, 0) - runs * amount
    if runs and claim.needs.get("GPU"):
        with_gpus.add(claim.ray)


def _fit(claim: Claim, left: Amounts, with_gpus: set[str]) -> float:
    """Two Rays on one machine would both begin with its first GPU, so only one has the GPUs."""
    if claim.needs.get("GPU") and with_gpus - {claim.ray}:
        return 0
    runs = math.inf
    for kind, amount in claim.needs.items():
        if amount:
            runs = min(runs, math.floor(left.get(kind, 0) / amount + _SLACK))
    return max(runs, 0)
