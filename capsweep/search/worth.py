"""What training a run further is worth: the expected gain for the pick, against the epochs.

The gain is a knowledge gradient in which only the estimate of the run's own config can move.
The constants were chosen on the problems in benchmarks/search.

Shapes: m runs, t trials, d settings, k rungs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from capsweep.search.covariance import Indices
from capsweep.search.cube import Array
from capsweep.search.model import NEW_RUN, CurveModel

# A look one step ahead is too timid. So a result is taken to move an estimate further than the
# model says, and a small gain does not count. Both fade as the budget runs out.
_BOLDNESS = 2.8
_LEAST_GAINS = (0.15, 0.3)  # in standard deviations of the scaled errors
_SHORT_RUNS = (75, 125)  # that a budget pays for, where the first of those holds, and the second
_FADING = (0.05, 0.25)  # the shares of the budget that are left when it ends, and when it starts
# It also favours small steps too much. So each job is charged more than its epochs.
_CHARGE = 0.008  # of the budget
_COST_POWER = 0.7


@dataclass(frozen=True)
class Appraiser:
    """`mean_t` has the trials' estimates. A job that cannot be paid for is worth -inf."""

    model: CurveModel
    mean_t: Array
    rungs: Sequence[int]
    budget: int
    first_rung: int
    epochs_left: int

    def of_new_configs(self, place_md: Array) -> Array:
        """By rung and place."""
        mean_m, shift_km = self.model.outlook(place_md, NEW_RUN, self.rungs)
        return self._worth(mean_m - self.mean_t.min(), shift_km, np.zeros(len(place_md), np.intp))

    def of_trials(self, place_md: Array, run_m: Indices, start_m: Indices) -> Array:
        """By rung and run. The pick changes if a rival passes the leader, or the leader falls."""
        mean_m, shift_km = self.model.outlook(place_md, run_m, self.rungs)
        leading = np.sort(self.mean_t)[:2]
        lag_m = np.maximum(mean_m - leading[0], leading[-1] - mean_m)
        return self._worth(lag_m, shift_km, start_m)

    def _worth(self, lag_m: Array, shift_km: Array, start_m: Indices) -> Array:
        share_left = self.epochs_left / self.budget
        boldness = np.interp(share_left, _FADING, (1, _BOLDNESS))
        at_first = np.interp(self.budget / self.first_rung, _SHORT_RUNS, _LEAST_GAINS)
        least_gain = np.interp(share_left, _FADING, (0, at_first))
        gain_km = _expected_excess(boldness * shift_km, lag_m + least_gain)

        epochs_km = np.array(self.rungs)[:, None] - start_m
        is_possible_km = (epochs_km > 0) & (epochs_km <= self.epochs_left)
        cost_km = (epochs_km.clip(1) + _CHARGE * self.budget) ** _COST_POWER
        return np.where(is_possible_km, gain_km / cost_km, -np.inf)


def _expected_excess(deviation: Array, threshold: Array) -> Array:
    """By how much a normal step is expected to exceed the threshold, counting 0 if it does not."""
    deviation = np.maximum(deviation, 1e-9)
    lead = -threshold / deviation
    density = np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi)
    return deviation * (lead * special.ndtr(lead) + density)
