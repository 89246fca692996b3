"""The covariance of learning curves, and how it is fitted.

At stage s, the run of a config x has the scaled error

    mean[s] + weight[s] · final(x) + drift[s](x) + luck[s](run) + jitter.

`final` and `drift` are Gaussian processes over the space, with one Matérn 5/2 kernel. The drift is
a random walk that starts at the last stage, where it is zero, and goes back to the first. So early
ranks count for much if the weights are near 1 and the drift is small, for nothing if the weights
are 0, and in reverse if they are negative. All of that is fitted to the runs.

Shapes: n and m values, c configs, r runs, s stages, d settings, f features.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from capsweep.search.cube import Array

Indices = NDArray[np.intp]

_LEAST_VARIANCE = 1e-4
_LUCK_MEMORY = 0.7  # the correlation of a run's luck at the first stage and the last
_MOST_ITERATIONS = 30
_DRIFT = 0.8  # expected at the first stage, beside the final errors' spread
_LENGTH = 0.65  # expected of each setting, beside the cube's diagonal


class Sites(NamedTuple):
    """Where values are, or would be. One with the run -1 is the mean over all seeds."""

    feature_nf: Array
    stage_n: Indices
    run_n: Indices

    def first(self, count: int) -> "Sites":
        return Sites(self.feature_nf[:count], self.stage_n[:count], self.run_n[:count])

    def followed_by(self, other: "Sites") -> "Sites":
        return Sites._make(map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class Layout:
    """`age_s` rises from 0 at the first stage to 1 at the last, with the logarithm of the epoch."""

    age_s: tuple[float, ...]
    setting_f: tuple[int, ...]

    @property
    def gaps(self) -> Array:
        return np.diff(self.age_s)

    @property
    def settings(self) -> int:
        return self.setting_f[-1] + 1


class Covariance:
    """`parameters` has the weights' steps, and the logarithms of all that is positive."""

    def __init__(self, layout: Layout, parameters: Array) -> None:
        self._layout = layout
        gaps = len(layout.gaps)
        steps, log_drifts, log_lengths, rest = np.split(
            parameters, [gaps, 2 * gaps, 2 * gaps + layout.settings]
        )
        self.size, self.roughness, luck, jitter, growth = np.exp(rest)
        self.length_f = np.exp(log_lengths)[list(layout.setting_f)]

        age_s = np.array(layout.age_s)
        stage_s = np.arange(len(age_s))
        self.before = (stage_s[:, None] <= np.arange(gaps)).astype(float)  # by stage and gap
        self.drifts = np.exp(2 * log_drifts)
        self.weight_s = 1 + self.before @ steps
        drift_ss = (self.before * self.drifts) @ self.before.T
        self.signal_ss = self.size**2 * (np.outer(self.weight_s, self.weight_s) + drift_ss)

        self.youth_s = 1 - age_s
        growth_s = growth**self.youth_s
        memory_ss = _LUCK_MEMORY ** np.abs(age_s[:, None] - age_s)
        self.luck_ss = luck**2 * np.outer(growth_s, growth_s) * memory_ss
        self.noise_ss = self.luck_ss + np.diag((jitter * growth_s) ** 2)
        self.mean_ss = 4 + 4 * np.outer(age_s, age_s) + np.minimum(age_s[:, None], age_s)

    def between(self, first: Sites, second: Sites) -> Array:
        stages = np.ix_(first.stage_n, second.stage_n)
        likeness_nm = self.likeness(first.feature_nf, second.feature_nf)
        same_run_nm = _same_run(first.run_n[:, None], second.run_n)
        shared_nm = self.mean_ss[stages] + self.signal_ss[stages] * likeness_nm
        return shared_nm + self.noise_ss[stages] * same_run_nm

    def at_one_config(self, first: Sites, second: Sites) -> Array:
        """Of each site with its partner, which is of the same config."""
        stages = (first.stage_n, second.stage_n)
        shared_n = self.mean_ss[stages] + self.signal_ss[stages] * (1 + self.roughness**2)
        return shared_n + self.noise_ss[stages] * _same_run(first.run_n, second.run_n)

    def likeness(self, first_nf: Array, second_mf: Array) -> Array:
        """Roughness is what a config shares with none of its neighbours."""
        distance_nm = self.distances(first_nf, second_mf)
        matern_nm = (1 + distance_nm + distance_nm**2 / 3) * np.exp(-distance_nm)
        return matern_nm + self.roughness**2 * (distance_nm < 1e-9)

    def distances(self, first_nf: Array, second_mf: Array) -> Array:
        return np.sqrt(5) * cdist(first_nf / self.length_f, second_mf / self.length_f)

    def factor(self, sites: Sites) -> Array:
        """The lower Cholesky factor."""
        return _cholesky(self.between(sites, sites))


def _same_run(first: Indices, second: Indices) -> NDArray[np.bool_]:
    return (first == second) & (first >= 0)


def _cholesky(covariance_nn: Array) -> Array:
    covariance_nn[np.diag_indices_from(covariance_nn)] += _LEAST_VARIANCE
    return linalg.cholesky(covariance_nn, lower=True, check_finite=False)


def fitted(layout: Layout, sites: Sites, value_n: Array) -> Covariance:
    """The most probable. A reversal of ranks is a peak of its own, so it gets its own start."""
    objective = Improbability(layout, sites, value_n)
    starts = [objective.centre]
    signs_s = _signs_of_agreement(sites, value_n, len(layout.age_s))
    if (signs_s < 0).any():
        reversed_start = objective.centre.copy()
        reversed_start[: len(layout.gaps)] = -np.diff(signs_s)
        starts.append(reversed_start)

    reach = 5 * objective.spread + 3 * objective.is_step
    bounds = optimize.Bounds(objective.centre - reach, objective.centre + reach)
    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-4}
    fits = []
    for start in starts:
        fit = optimize.minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        fits.append(fit)
    return Covariance(layout, min(fits, key=lambda fit: fit.fun).x)


def _signs_of_agreement(sites: Sites, value_n: Array, stages: int) -> Array:
    """By stage, -1 if the finished runs that were ahead there ended behind."""
    value_rs = np.full((sites.run_n.max() + 1, stages), np.nan)
    value_rs[sites.run_n, sites.stage_n] = value_n
    finished_rs = value_rs[~np.isnan(value_rs).any(axis=1)]
    if len(finished_rs) < 2:
        return np.ones(stages)
    centred_rs = finished_rs - finished_rs.mean(axis=0)
    return np.where(centred_rs.T @ centred_rs[:, -1] < 0, -1.0, 1.0)


class Improbability:
    """The negative logarithm of the parameters' posterior, with its gradient."""

    def __init__(self, layout: Layout, sites: Sites, value_n: Array) -> None:
        self._layout = layout
        self._value_n = value_n
        self._config_cf, config_n = np.unique(sites.feature_nf, axis=0, return_inverse=True)
        self._configs = np.ix_(config_n, config_n)
        self._stages = np.ix_(sites.stage_n, sites.stage_n)
        self._same_run_nn = _same_run(sites.run_n[:, None], sites.run_n)
        self._stage_ns = np.eye(len(layout.age_s))[sites.stage_n]
        self._config_nc = np.eye(len(self._config_cf))[config_n]

        gaps = layout.gaps
        priors = [(0.0, 0.5 * np.sqrt(gap)) for gap in gaps]  # each is a centre and a spread
        priors += [(np.log(_DRIFT * np.sqrt(gap)), 0.5) for gap in gaps]
        priors += [(np.log(_LENGTH * np.sqrt(layout.settings)), 0.7)] * layout.settings
        priors += [
            (0.0, 0.8),  # the size
            (np.log(0.2), 0.7),  # the roughness
            (np.log(0.25), 1.0),  # the luck
            (np.log(0.1), 1.0),  # the jitter
            (0.0, 0.7),  # by how much both are larger at the first stage
        ]
        self.centre, self.spread = np.array(priors).T
        self.is_step = np.arange(len(priors)) < len(gaps)

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        misfit, gradient = self._misfit(Covariance(self._layout, parameters))
        # The weights' steps have Cauchy priors, so that a few runs can turn the ranks round.
        off = (parameters - self.centre) / self.spread
        surprise = np.where(self.is_step, np.log1p(off**2), off**2 / 2)
        slope = np.where(self.is_step, 2 * off / (1 + off**2), off)
        return misfit + surprise.sum(), gradient + slope / self.spread

    def _misfit(self, model: Covariance) -> tuple[float, Array]:
        config_cf = self._config_cf
        likeness_nn = model.likeness(config_cf, config_cf)[self._configs]
        signal_nn = model.signal_ss[self._stages]
        noise_nn = model.noise_ss[self._stages] * self._same_run_nn
        factor_nn = _cholesky(model.mean_ss[self._stages] + signal_nn * likeness_nn + noise_nn)
        half_nn, _ = linalg.lapack.dtrtri(factor_nn, lower=True)
        inverse_nn = half_nn.T @ half_nn
        solved_n = inverse_nn @ self._value_n
        misfit = self._value_n @ solved_n / 2 + np.log(np.diag(factor_nn)).sum()

        # Each `by_` is twice the gradient with respect to the matrix that it names.
        by_covariance_nn = inverse_nn - np.outer(solved_n, solved_n)
        by_signal_ss = self._stage_ns.T @ (by_covariance_nn * likeness_nn) @ self._stage_ns
        by_likeness_cc = self._config_nc.T @ (by_covariance_nn * signal_nn) @ self._config_nc
        by_noise_ss = self._stage_ns.T @ (by_covariance_nn * self._same_run_nn) @ self._stage_ns

        steps = model.size**2 * model.before.T @ by_signal_ss @ model.weight_s
        by_drift = np.diag(model.before.T @ by_signal_ss @ model.before)
        drifts = model.size**2 * model.drifts * by_drift
        distance_cc = model.distances(config_cf, config_cf)
        pull_cc = by_likeness_cc * (1 + distance_cc) * np.exp(-distance_cc) * 5 / 3
        scaled_cf = config_cf / model.length_f
        length_f = pull_cc.sum(axis=1) @ scaled_cf**2 - (scaled_cf * (pull_cc @ scaled_cf)).sum(0)
        lengths = np.bincount(self._layout.setting_f, length_f)
        size = (by_signal_ss * model.signal_ss).sum()
        roughness = model.roughness**2 * np.trace(by_likeness_cc)
        noise_s = (by_noise_ss * model.noise_ss).sum(axis=1)
        luck = (by_noise_ss * model.luck_ss).sum()
        rest = [size, roughness, luck, noise_s.sum() - luck, noise_s @ model.youth_s]
        return misfit, np.concatenate([steps, drifts, lengths, rest])
