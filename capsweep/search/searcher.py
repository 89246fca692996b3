"""The default search, as an object to ask and tell. It trains nothing and stores nothing."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState
from threadpoolctl import ThreadpoolController

from capsweep.errors import InputError, suggestion
from capsweep.search.choosing import Chooser, Rules
from capsweep.search.cube import Array, Cube
from capsweep.search.curve_sampler import ENDED, ERRORS, CurveSampler
from capsweep.search.curves import Job, Point, as_text
from capsweep.search.optuna_terms import quiet_study
from capsweep.search.stages import Stages
from capsweep.study.space import Choices, Domain, Range, active, check_conditions, parse_domain

# The matrices are small, so threads would only wait for each other, and could change the rounding.
_on_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class Search:
    """Finds the config with the lowest error after `epochs`, for `budget` whole runs' training.

    `start` has configs to try first, and `trials` limits the number of configs. At most `finalists`
    of them get up to `finalist_seeds` more seeds. Without `pauses`, each run goes to its end.
    `identify` tells which points are one config, and gives `None` for one that may not be trained.

    Its choices depend on nothing but these arguments and the curves that it has been given.
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        epochs: int,
        budget: float,
        seed: int = 0,
        *,
        start: Iterable[Mapping[str, Any]] = (),
        trials: int | None = None,
        finalists: int = 3,
        finalist_seeds: int = 2,
        pauses: bool = True,
        identify: Callable[[Point], Hashable | None] | None = None,
    ) -> None:
        if not isinstance(_plain(epochs), int) or epochs < 1:
            raise InputError(f"epochs is {epochs!r}, but should be a whole number from 1")
        if not isinstance(_plain(budget), int | float) or not 1 <= budget < math.inf:
            raise InputError(f"budget is {budget!r}, but should be a number of whole runs from 1")
        if not isinstance(_plain(seed), int):
            raise InputError(f"seed is {seed!r}, but should be a whole number")
        if isinstance(start, Mapping):
            start = [start]
        self._space = _parse_space(space)
        self._epochs = int(epochs)
        self._rules = Rules(
            cube=Cube(self._space),
            stages=Stages(self._epochs, pauses),
            budget=math.floor(round(budget * epochs, 6)),
            seed=int(seed) % 2**32,
            starts=[self._checked(config) for config in start],
            trials=math.inf if trials is None else trials,
            finalists=finalists,
            finalist_seeds=finalist_seeds,
            identify=identify or as_text,
        )
        self._sampler = CurveSampler(self._rules)
        self._study = quiet_study(sampler=self._sampler)
        self._out: list[tuple[Job, optuna.Trial]] = []

    @_on_one_thread
    def ask(self) -> Job | None:
        """`None` if there is nothing to offer now. If no job is out, the search is then over."""
        trial = self._study.ask(self._sampler.distributions)
        job = self._sampler.job(trial.params)
        if job.stop == 0:
            self._study.tell(trial, state=TrialState.FAIL)
            return None
        self._out.append((job, trial))
        return self._sampler.job(trial.params)  # the caller may change this one's config

    def tell(self, job: Job, errors: Iterable[float]) -> None:
        """One value for each of the job's epochs. With fewer, the run has ended early.

        A value that is not finite means that the run has failed.
        """
        values = _numbers(errors)
        out = [asked for asked, _ in self._out]
        if job not in out:
            raise InputError(f"{job} is not out: it was told already, or changed, or never asked")
        if len(values) > job.epochs:
            raise InputError(
                f"the job has {job.epochs} epochs, from {job.start} to {job.stop}, "
                f"but {len(values)} errors were told"
            )
        _, trial = self._out.pop(out.index(job))
        trial.set_user_attr(ERRORS, values)
        trial.set_user_attr(ENDED, len(values) < job.epochs)
        if values and math.isfinite(values[-1]):
            self._study.tell(trial, values[-1])
        else:
            self._study.tell(trial, state=TrialState.FAIL)

    def restore(
        self,
        config: Mapping[str, Any],
        seed: int,
        errors: Iterable[float],
        ended: bool = False,
        asked_up_to: int | None = None,
    ) -> None:
        """Add a run from elsewhere, once, with its curve so far. A job for it may be out there."""
        values = _numbers(errors)[: self._epochs]
        stop = asked_up_to or max(len(values), 1)
        params = self._sampler.params(Job(self._checked(config), seed, 0, stop))
        trial = optuna.create_trial(
            state=TrialState.RUNNING if asked_up_to else TrialState.PRUNED,
            params=params,
            distributions={key: self._sampler.distributions[key] for key in params},
            user_attrs={ERRORS: values, ENDED: ended},
        )
        self._study.add_trial(trial)

    @property
    @_on_one_thread
    def best(self) -> Point | None:
        """The pick; `None` while no run has a result."""
        return self._chooser().pick()

    @property
    def spent(self) -> float:
        """In whole runs, with the jobs that are out."""
        return self._sampler.history(self._study).epochs / self._epochs

    @_on_one_thread
    def draws(self, configs: Sequence[Mapping[str, Any]], count: int) -> Array:
        """What these configs' final errors may be, as a mean over seeds. A row is one draw."""
        model = self._chooser().model
        if model is None:
            raise InputError("no run has a result yet")
        rng = np.random.default_rng(self._rules.seed)
        return model.draws(self._rules.cube.places(configs), count, rng)

    def _chooser(self) -> Chooser:
        return Chooser(self._rules, self._sampler.history(self._study))

    def _checked(self, config: Mapping[str, Any]) -> Point:
        """As a point of the space, without the settings whose `when` is not met."""
        for key in config:
            if key not in self._space:
                raise InputError(f"{key} is not searched. {suggestion(key, self._space)}")
        some_values = {key: domain.extremes()[0] for key, domain in self._space.items()}
        point = {}
        for key in active(self._space, some_values | dict(config)):
            if key not in config:
                raise InputError(f"{dict(config)} lacks {key}")
            if config[key] not in self._space[key]:
                raise InputError(f"{key} is {config[key]!r}, which lies outside the space")
            point[key] = self._space[key].nearest(config[key])  # in the space's own type
        return point


def _parse_space(space: Mapping[str, Any]) -> dict[str, Domain]:
    if not space:
        raise InputError("the space has no setting to search")
    domains = {}
    for key, given in space.items():
        try:
            domains[key] = _parse_domain(given)
        except ValueError as error:
            raise InputError(f"{key} {error}") from None
    try:
        check_conditions(domains)
    except ValueError as error:
        raise InputError(str(error)) from None
    return domains


def _parse_domain(given: Any) -> Domain:
    """Ends that are whole numbers mean whole numbers, but for 0 and 1, which a share has."""
    if isinstance(given, Choices | Range):
        return given
    if isinstance(given, list):
        given = {"values": given}
    if not isinstance(given, Mapping):
        raise ValueError(f"is {given!r}, but should have low and high, or values")
    is_a_share = (given.get("low"), given.get("high")) == (0, 1) and "step" not in given
    has_fractional_steps = isinstance(given.get("step"), float) and given["step"] % 1
    return parse_domain(given, float if is_a_share or has_fractional_steps else _plain)


def _numbers(errors: Iterable[float]) -> list[float]:
    try:
        return [float(error) for error in errors]
    except (TypeError, ValueError):
        raise InputError(f"errors is {errors!r}, but should have a number for each epoch") from None


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
