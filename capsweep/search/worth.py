"""What training a run further is worth: the expected gain for the pick, against the epochs.

The gain is a knowledge gradient in which only the estimate of the run's own config can move.
Shapes: m runs, t trials, d settings, k rungs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from capsweep.search.covariance import Indices
from capsweep.search.cube import Array
from capsweep.search.knobs import P
from capsweep.search.model import NEW_RUN, CurveModel


@dataclass(frozen=True)
class Appraiser:
    """`mean_t` has the trials' estimates. A job that costs more than `epochs_left` is worth -inf."""

    model: CurveModel
    mean_t: Array
    rungs: Sequence[int]
    epochs_left: int
    share_left: float  # of the budget

    def of_new_configs(self, place_md: Array) -> Array:
        """By rung and place."""
        mean_m, shift_km = self.model.outlook(place_md, NEW_RUN, self.rungs)
        start_m = np.zeros(len(place_md), int)
        return self._worth(mean_m - self.mean_t.min(), shift_km, start_m, P["bold"])

    def of_trials(self, place_md: Array, run_m: Indices, start_m: Indices) -> Array:
        """By rung and run. The pick changes if a rival passes the leader, or the leader falls."""
        mean_m, shift_km = self.model.outlook(place_md, run_m, self.rungs)
        best, second = np.sort(np.append(self.mean_t, self.mean_t.max()))[:2]
        lag_m = np.maximum(mean_m - best, second - mean_m)
        return self._worth(lag_m, shift_km, start_m, P["bold_old"])

    def _worth(self, lag_m: Array, shift_km: Array, start_m: Indices, bold) -> Array:
        margin = P["xi"] * min(1, self.share_left * P["fade"])
        gain_km = _expected_gain(lag_m + margin, bold * shift_km)
        cost_km = np.array(self.rungs)[:, None] - start_m
        is_possible_km = (cost_km > 0) & (cost_km <= self.epochs_left)
        return np.where(is_possible_km, gain_km / cost_km.clip(1) ** P["power"], -np.inf)


def _expected_gain(lag: Array, deviation: Array) -> Array:
    """By how much a normal step is expected to exceed `lag`, counting 0 if it does not."""
    deviation = np.maximum(deviation, 1e-9)
    lead = -lag / deviation
    density = np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi)
    return deviation * (lead * special.ndtr(lead) + density)
