"""How many digits a figure gets."""

import math
from collections.abc import Sequence
from statistics import median

from capsweep.study.figures import is_percentage

_MOST_DECIMALS = 6


def decimals(metric: str, means: Sequence[float], spreads: Sequence[float]) -> int:
    """For a whole column: two for percentages, else three digits; more if the spreads need it."""
    largest = max(map(abs, means), default=0)
    usual = 2 if is_percentage(metric) or not largest else 2 - _exponent(largest)
    usual = 3 if metric.endswith("_auroc") else usual
    typical = median(spreads) if spreads else 0
    needed = -_exponent(2 * typical) if typical > 10**-_MOST_DECIMALS else 0
    return min(max(usual, needed, 0), _MOST_DECIMALS)


def fixed(value: float, places: int, signed: bool = False) -> str:
    """Never -0.00."""
    return f"{value:{'+' if signed else ''}z.{places}f}"


def size(params: float) -> str:
    """0.14M, as papers give it; a tiny model's count in full."""
    if params < 10_000:
        return f"{params:,.0f}"
    return f"{params / 1e6:.{2 if params < 995_000 else 1}f}M"


def probability(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.{3 if p < 0.1 else 2}f}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(value))
