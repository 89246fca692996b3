"""What the curves so far say of any config's final error.

Shapes: n values that are known, m that are asked about, d settings.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import linalg, stats

from capsweep.search.covariance import Covariance, Indices, Layout, Sites, fitted
from capsweep.search.cube import Array, Cube
from capsweep.search.curves import Curve
from capsweep.search.knobs import P
from capsweep.search.stages import Stages

# In place of a run's number.
ALL_SEEDS = -1
NEW_RUN = 2**31 - 1
_MOST_FITTED = 200  # values, which keeps a suggestion under a second
_MOST_KNOWN = 600


class Scale:
    """Errors as the model sees them: those near the best are spread out, and poor ones are not."""

    def __init__(self, error_n: Array) -> None:
        finite_n = error_n[np.isfinite(error_n)]
        self._best = finite_n.min()
        self._worst = finite_n.max()
        gaps = finite_n[finite_n > self._best] - self._best
        self._gap = P["delta"] * np.median(gaps) if len(gaps) else 1.0
        logs = self._logs(error_n)
        self._mean = logs.mean()
        self._deviation = logs.std() or 1.0

    def values(self, error_n: Array) -> Array:
        if P["warp"] == "rank":
            return stats.norm.ppf((stats.rankdata(error_n) - 0.5) / len(error_n))
        return (self._logs(error_n) - self._mean) / self._deviation

    def errors(self, values: Array) -> Array:
        """Below the best error, the scale goes on in a straight line."""
        logs = values * self._deviation + self._mean
        return self._best + self._gap * np.where(logs < 0, logs, np.expm1(logs))

    def _logs(self, error_n: Array) -> Array:
        """A failure is a little worse than the worst."""
        bounded_n = np.minimum(error_n, self._worst + self._gap)
        return np.log1p((bounded_n - self._best) / self._gap)


class CurveModel:
    """A Gaussian process. A job that is out is taken to give just what is expected of it."""

    def __init__(
        self, cube: Cube, stages: Stages, place_td: Array, curves: Sequence[Curve]
    ) -> None:
        """`place_td` has each trial's place. Some curve must have a finite value."""
        self._cube = cube
        self._stages = stages
        self._last = stages.ending_at(stages.epochs)
        values = [stages.errors(curve) for curve in curves]
        runs = _most_telling_first(values)
        run_n = np.repeat(runs, [len(values[run]) for run in runs])
        stage_n = np.concatenate([np.arange(len(values[run])) for run in runs])
        error_n = np.concatenate([values[run] for run in runs])
        self.scale = Scale(error_n)

        trial_r = np.array([curve.trial for curve in curves])
        sites = Sites(cube.features(place_td[trial_r[run_n]]), stage_n, run_n)
        value_n = self.scale.values(error_n)
        layout = Layout(stages.ages(), tuple(cube.setting_f))
        few = np.arange(min(len(value_n), _MOST_FITTED))
        self.covariance = _fitted_once(_Evidence(layout, sites.take(few), value_n[few]))

        known = np.arange(min(len(value_n), _MOST_KNOWN))
        coming = [run for run, curve in enumerate(curves) if curve.asked_up_to]
        stage_m = [stages.ending_at(curves[run].epochs) for run in coming]
        awaited = self.sites(
            place_td[trial_r[coming]], np.array(stage_m, int), np.array(coming, int)
        )
        self._sites = Sites(*map(np.concatenate, zip(sites.take(known), awaited, strict=True)))
        self._factor_nn = self.covariance.factor(self._sites)
        self._whitened_n = self._whiten(np.append(value_n[known], np.zeros(len(coming))))
        self._whitened_n[len(known) :] = 0

    def sites(self, place_md: Array, stage: int | Indices, run: int | Indices) -> Sites:
        zero_m = np.zeros(len(place_md), int)
        return Sites(self._cube.features(place_md), zero_m + stage, zero_m + run)

    def final(self, place_md: Array) -> tuple[Array, Array]:
        """The mean and deviation of the scaled final error."""
        finals = self.sites(place_md, self._last, ALL_SEEDS)
        explained_nm = self._explained(finals)
        variance_m = self.covariance.at_one_config(finals, finals) - (explained_nm**2).sum(axis=0)
        return self._whitened_n @ explained_nm, np.sqrt(variance_m.clip(1e-12))

    def outlook(
        self, place_md: Array, run: int | Indices, rungs: Sequence[int]
    ) -> tuple[Array, Array]:
        """The mean of the scaled final error, and how far a run's value would move that mean.

        The second is a standard deviation, for each stage and place.
        """
        finals = self.sites(place_md, self._last, ALL_SEEDS)
        final_nm = self._explained(finals)
        shifts = []
        for rung in rungs:
            probes = self.sites(place_md, self._stages.ending_at(rung), run)
            probe_nm = self._explained(probes)
            shared_m = self.covariance.at_one_config(finals, probes) - (final_nm * probe_nm).sum(0)
            variance_m = self.covariance.at_one_config(probes, probes) - (probe_nm**2).sum(0)
            shifts.append(np.abs(shared_m) / np.sqrt(variance_m.clip(0) + P["floor"] ** 2))
        return self._whitened_n @ final_nm, np.array(shifts)

    def draws(self, place_md: Array, count: int, rng: np.random.Generator) -> Array:
        """Of the final errors, jointly, in their own units."""
        distinct_md, position_m = np.unique(place_md, axis=0, return_inverse=True)
        finals = self.sites(distinct_md, self._last, ALL_SEEDS)
        explained_nm = self._explained(finals)
        covariance_mm = self.covariance.between(finals, finals) - explained_nm.T @ explained_nm
        covariance_mm += 1e-8 * np.eye(len(distinct_md))
        mean_m = self._whitened_n @ explained_nm
        values = rng.multivariate_normal(mean_m, covariance_mm, count, method="cholesky")
        return self.scale.errors(values)[:, position_m]

    def _explained(self, sites: Sites) -> Array:
        return self._whiten(self.covariance.between(self._sites, sites))

    def _whiten(self, values: Array) -> Array:
        return linalg.solve_triangular(self._factor_nn, values, lower=True, check_finite=False)


def _most_telling_first(values: Sequence[Sequence[float]]) -> list[int]:
    """A long search has more runs than the model takes. The leaders alternate with the earliest."""
    earliest = [run for run in range(len(values)) if values[run]]
    leaders = sorted(earliest, key=lambda run: (-len(values[run]), values[run][-1]))
    order = []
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
