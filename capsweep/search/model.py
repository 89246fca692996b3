"""What the curves so far say of any config's final error.

Shapes: n values that are known, m that are asked about, r runs, t trials, s stages, d settings.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import linalg

from capsweep.search.covariance import Covariance, Indices, Layout, Sites, fitted
from capsweep.search.cube import Array, Cube
from capsweep.search.curves import Curve
from capsweep.search.stages import Stages

# In place of a run's number.
ALL_SEEDS = -1
NEW_RUN = 2**31 - 1
_MOST_FITTED = 200  # values, which keeps a suggestion under a second
_MOST_KNOWN = 600
_UNIT = 1.0  # of the median lag behind a stage's best
_LEAST_NOISE = 0.03  # so that a finer difference is not worth a run


class Scale:
    """Errors as the model sees them: the standardised logarithm of the lag behind the best."""

    def __init__(self, error_n: Array, stage_n: Indices, stages: int) -> None:
        is_finite_n = np.isfinite(error_n)
        best_s = np.full(stages, np.inf)
        np.minimum.at(best_s, stage_n, error_n)
        best_s = np.minimum.accumulate(best_s)
        self._best = best_s[-1]
        lag_n = error_n - best_s[stage_n]
        lags = lag_n[is_finite_n & (lag_n > 0)]
        self._unit = _UNIT * np.median(lags) if len(lags) else 1.0
        failure = error_n[is_finite_n].max() + self._unit  # a little worse than the worst
        log_n = np.log1p((np.minimum(error_n, failure) - best_s[stage_n]) / self._unit)
        self._mean = log_n.mean()
        self._deviation = log_n.std() or 1.0
        self.value_n = (log_n - self._mean) / self._deviation

    def final_errors(self, values: Array) -> Array:
        """Below the best error, the scale goes on in a straight line."""
        logs = values * self._deviation + self._mean
        return self._best + self._unit * np.where(logs < 0, logs, np.expm1(logs))


class CurveModel:
    """A Gaussian process. A job that is out is taken to give just what is expected of it."""

    def __init__(
        self, cube: Cube, stages: Stages, place_td: Array, curves: Sequence[Curve]
    ) -> None:
        """`place_td` has each trial's place. Some curve must have a finite value."""
        self._cube = cube
        self._stages = stages
        self._last = stages.ending_at(stages.epochs)
        run_n, stage_n, error_n = _stage_errors(stages, curves)
        self._scale = Scale(error_n, stage_n, len(stages.ends))
        value_n = self._scale.value_n
        place_rd = place_td[[curve.trial for curve in curves]]
        seen = self._sites(place_rd[run_n], stage_n, run_n)

        layout = Layout(stages.ages(), tuple(cube.setting_f))
        evidence = _Evidence(layout, seen.first(_MOST_FITTED), value_n[:_MOST_FITTED])
        self.covariance = _fitted_once(evidence)

        out = [run for run, curve in enumerate(curves) if curve.asked_up_to]
        awaited_stages = np.array([stages.ending_at(curves[run].epochs) for run in out], np.intp)
        awaited = self._sites(place_rd[out], awaited_stages, np.array(out, np.intp))
        self._known = seen.first(_MOST_KNOWN).followed_by(awaited)
        self._factor_nn = self.covariance.factor(self._known)
        value_n = value_n[:_MOST_KNOWN]
        self._whitened_n = self._whiten(np.append(value_n, np.zeros(len(out))))
        self._whitened_n[len(value_n) :] = 0  # what is awaited brings no surprise

    def final(self, place_md: Array) -> tuple[Array, Array]:
        """The mean and deviation of the scaled final error."""
        finals = self._sites(place_md, self._last, ALL_SEEDS)
        explained_nm = self._explained(finals)
        variance_m = self.covariance.at_one_config(finals, finals) - (explained_nm**2).sum(axis=0)
        return self._whitened_n @ explained_nm, np.sqrt(variance_m.clip(1e-12))

    def outlook(
        self, place_md: Array, run: int | Indices, rungs: Sequence[int]
    ) -> tuple[Array, Array]:
        """The mean of the scaled final error, and how far a run's value would move that mean.

        The second is a standard deviation, for each rung and place.
        """
        finals = self._sites(place_md, self._last, ALL_SEEDS)
        final_nm = self._explained(finals)
        shifts = []
        for rung in rungs:
            probes = self._sites(place_md, self._stages.ending_at(rung), run)
            probe_nm = self._explained(probes)
            shared_m = self.covariance.at_one_config(finals, probes) - (final_nm * probe_nm).sum(0)
            variance_m = self.covariance.at_one_config(probes, probes) - (probe_nm**2).sum(0)
            shifts.append(np.abs(shared_m) / np.sqrt(variance_m.clip(0) + _LEAST_NOISE**2))
        return self._whitened_n @ final_nm, np.array(shifts)

    def draws(self, place_md: Array, count: int, rng: np.random.Generator) -> Array:
        """Of the final errors, jointly, in their own units."""
        distinct_md, position_m = np.unique(place_md, axis=0, return_inverse=True)
        finals = self._sites(distinct_md, self._last, ALL_SEEDS)
        explained_nm = self._explained(finals)
        covariance_mm = self.covariance.between(finals, finals) - explained_nm.T @ explained_nm
        covariance_mm += 1e-8 * np.eye(len(distinct_md))
        mean_m = self._whitened_n @ explained_nm
        values = rng.multivariate_normal(mean_m, covariance_mm, count, method="cholesky")
        return self.as_errors(values)[:, position_m]

    def as_errors(self, values: Array) -> Array:
        """Scaled final errors, in their own units."""
        return self._scale.final_errors(values)

    def _sites(self, place_md: Array, stage: int | Indices, run: int | Indices) -> Sites:
        zero_m = np.zeros(len(place_md), np.intp)
        return Sites(self._cube.features(place_md), zero_m + stage, zero_m + run)

    def _explained(self, sites: Sites) -> Array:
        return self._whiten(self.covariance.between(self._known, sites))

    def _whiten(self, values: Array) -> Array:
        return linalg.solve_triangular(self._factor_nn, values, lower=True, check_finite=False)


def _stage_errors(stages: Stages, curves: Sequence[Curve]) -> tuple[Indices, Indices, Array]:
    """The run, the stage and the error of each value."""
    errors = [stages.errors(curve) for curve in curves]
    runs: list[int] = []
    numbers: list[int] = []
    values: list[float] = []
    for run in _most_telling_first(errors):
        for stage, error in enumerate(errors[run]):
            runs.append(run)
            numbers.append(stage)
            values.append(error)
    return np.array(runs), np.array(numbers), np.array(values)


def _most_telling_first(values: Sequence[Sequence[float]]) -> list[int]:
    """A long search has more runs than the model takes. The leaders alternate with the earliest."""
    earliest = [run for run in range(len(values)) if values[run]]
    leaders = sorted(earliest, key=lambda run: (-len(values[run]), values[run][-1]))
    order: list[int] = []
    for pair in zip(leaders, earliest, strict=True):
        order += pair
    return list(dict.fromkeys(order))


class _Evidence:
    """The arguments of a fit, which are equal if their contents are."""

    def __init__(self, layout: Layout, sites: Sites, value_n: Array) -> None:
        self.arguments = (layout, sites, value_n)
        self._content = (layout, *(array.tobytes() for array in (*sites, value_n)))

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Evidence) and self._content == other._content


@lru_cache(maxsize=32)
def _fitted_once(evidence: _Evidence) -> Covariance:
    return fitted(*evidence.arguments)
