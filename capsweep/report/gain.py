"""One sentence on whether a search's pick can be told from the study's own config."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import variance

from capsweep.formatting import listed
from capsweep.metrics import objective_metric
from capsweep.planning.spec import RowSpec
from capsweep.records.record import RunRecord
from capsweep.search.estimates import FEWEST_TRIALS, Estimate, Estimates
from capsweep.study.search_settings import SearchSettings

_OWN = "the study's own config"
_FEWEST_REPEATS = 2  # runs beyond each config's first, from which the seeds' noise is measured
_DEVIATIONS = 1.96  # in half of a 95% interval
_MOST_DECIMALS = 6


def on_the_pick(
    row: RowSpec, winner: RunRecord | None, runs: Sequence[RunRecord], estimates: Estimates | None
) -> str:
    """`winner` is a final run, and `runs` are those that the estimates were made from."""
    if winner is None:
        return "The search has no pick."
    if not row.own_point:
        return f"To compare the pick with {_OWN}, run the study again."
    if not row.own_outside:
        return _comparison(row, winner, runs, estimates, _OWN)
    text = _comparison(row, winner, runs, estimates, "the nearest config inside")
    opening = f"The study's own config lay outside the space in {listed(row.own_outside)}"
    return f"{opening}; {text[0].lower()}{text[1:]}"


def _comparison(
    row: RowSpec,
    winner: RunRecord,
    runs: Sequence[RunRecord],
    estimates: Estimates | None,
    own: str,
) -> str:
    """`own` is what to call the config at the row's `own_point`."""
    assert row.search is not None
    if winner.chosen == row.own_point:
        return f"The pick is {own}."
    own_runs = [run for run in runs if run.chosen == row.own_point]
    if not own_runs:
        return f"The search never tried {own}, so the pick cannot be compared with it."
    if any(run.status == "failed" for run in own_runs):
        return f"A run of {own} failed, so the pick is not compared with it."
    if all(run.status != "done" for run in own_runs):
        return f"The search did not finish {own}, so the pick is not compared with it."
    if estimates is None:
        few = f"Fewer than {FEWEST_TRIALS} trials have a result"
        return f"{few}, too few to tell the pick from {own}."

    gain = estimates.gain_over(row.own_point)
    noise = _seed_noise(runs, row.search.objective[0], [winner.trial, own_runs[0].trial])
    if noise is None:
        verb = "looks"
        doubt = "too few runs repeat a config to measure the seeds' noise, so that may be luck"
    else:
        verb = "is"
        doubt = "it was chosen on the same validation images, which may flatter it"
        gain = gain.widened_to(_DEVIATIONS * noise)
    if gain.low <= 0 <= gain.high:
        verdict = "cannot be told from"
    else:
        verdict = f"{verb} {'better' if gain.value > 0 else 'worse'} than"
    return f"The pick {verdict} {own}: its estimated gain in {_amount(gain, row.search)}; {doubt}."


def _seed_noise(
    runs: Sequence[RunRecord], objective: str, compared: Sequence[int | None]
) -> float | None:
    """The standard error of the difference between two trials' means, from all repeated runs.

    The model can take one seed's luck for an effect of the settings, and then is too sure.
    """
    results = defaultdict(list)
    for run in runs:
        if run.status == "done" and objective in run.metrics():
            results[run.trial].append(run.metrics()[objective])
    repeated = [values for values in results.values() if len(values) > 1]
    repeats = sum(len(values) - 1 for values in repeated)
    if repeats < _FEWEST_REPEATS:
        return None
    pooled = sum((len(values) - 1) * variance(values) for values in repeated) / repeats
    return math.sqrt(sum(pooled / max(len(results[trial]), 1) for trial in compared))


def _amount(gain: Estimate, settings: SearchSettings) -> str:
    """As in "val_error is 1.2 points (95% interval -0.3 to 2.9)", to the interval's precision."""
    objective = settings.objective[0]
    width = max(gain.high - gain.low, 10**-_MOST_DECIMALS)
    decimals = min(max(1 - math.floor(math.log10(width)), 0), _MOST_DECIMALS)
    value, low, high = (f"{number:z,.{decimals}f}" for number in gain)
    unit = " points" if objective_metric(objective, settings.directions).unit == "%" else ""
    return f"{objective} is {value}{unit} (95% interval {low} to {high})"
