"""Which training is worth most now: a new config, a paused run, or another seed.

Shapes: t trials, m options, d settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsweep.search.cube import Array
from capsweep.search.curves import Stages
from capsweep.search.knobs import P
from capsweep.search.model import CurveModel
from capsweep.search.proposals import expected_gain


@dataclass(frozen=True)
class Option:
    """Training a run from `start` to `stop`. A new trial or run has the next number."""

    trial: int
    seed: int
    run: int
    start: int
    stop: int


def gains(
    options: Sequence[Option], model: CurveModel, stages: Stages, place_td: Array, tried: int
) -> Array:
    """By how much each is expected to improve the pick: the knowledge gradient of its own config.

    The first `tried` of the places are trials already. Only a trial can be picked.
    """
    trial_m = np.array([option.trial for option in options])
    stage_m = np.array([stages.rungs.index(option.stop) for option in options])
    run_m = np.array([option.run for option in options])
    mean_t, _ = model.final(place_td)
    order = np.argsort(mean_t[:tried])
    best = mean_t[order[0]]
    second = mean_t[order[1]] if tried > 1 else best
    rival_m = np.where(trial_m == order[0], second, best)
    _, shift_sm = model.outlook(place_td[trial_m], run_m)
    shift_m = shift_sm[stage_m, np.arange(len(options))] * P["bold"]
    lead_m = np.where(trial_m < tried, np.abs(rival_m - mean_t[trial_m]), mean_t[trial_m] - best)
    return expected_gain(lead_m, shift_m, -P["xi"])


def most_gainful(options: Sequence[Option], gain_m: Array) -> Option:
    """A gain counts less than in proportion to its cost, since small steps do not add up."""
    cost_m = np.array([option.stop - option.start for option in options])
    return options[int(np.argmax(gain_m / cost_m ** P["power"]))]
