"""Optuna's proposals for one variant, with none twice and none over `search.max_params`."""

import itertools
import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from capsweep.errors import InputError
from capsweep.study.schema import MAXIMISED, Config, SearchSettings
from capsweep.study.space import Choices, Domain
from capsweep.study.study import Variant

_SAMPLER_ATTEMPTS = 3
_RANDOM_ATTEMPTS = 100


class Proposals:
    """An Optuna study. It starts empty and is told the earlier trials from their records."""

    def __init__(
        self,
        variant: Variant,
        journal: Path,
        earlier_trials: int,
        params_of: Callable[[Config], int],
    ) -> None:
        assert variant.search is not None
        self.variant, search = variant, variant.search
        self.params_of, self.most_params = params_of, search.max_params
        self._check_that_something_fits()
        self.distributions = {
            key: _distribution(domain, search.sampler) for key, domain in variant.space.items()
        }
        self.random = random.Random(search.sampler_seed + earlier_trials)
        self.tried: set[str] = set()
        self.open: dict[int, optuna.Trial] = {}
        self.unvisited = self._every_point()
        for stale in (journal, journal.with_name(f"{journal.name}.lock")):
            stale.unlink(missing_ok=True)
        backend = JournalFileBackend(str(journal), JournalFileOpenLock(str(journal)))
        self.study = optuna.create_study(
            study_name=variant.name,
            storage=JournalStorage(backend),
            sampler=_sampler(search, self.distributions, earlier_trials),
            directions=["maximize" if o in MAXIMISED else "minimize" for o in search.objective],
        )

    def propose(self, number: int) -> dict[str, Any] | None:
        """Open a trial at a new config; `None` once the space is used up."""
        if len(self.tried) >= self.variant.space_size:
            return None
        for _ in range(_SAMPLER_ATTEMPTS * (1 if self.most_params is None else 4)):
            trial = self.study.ask(self.distributions)
            chosen = {key: self._decode(key, trial.params[key]) for key in self.distributions}
            if self._is_new(chosen):
                self._open(number, trial, chosen)
                return chosen
            trial.set_user_attr("repeat", True)
            self.study.tell(trial, state=TrialState.FAIL)  # samplers ignore failed trials
        space = self.variant.space
        draws = ({k: space[k].draw(self.random) for k in space} for _ in range(_RANDOM_ATTEMPTS))
        for chosen in itertools.chain(draws, self.unvisited):
            if self._is_new(chosen):
                self.reopen(number, chosen)
                return chosen
        return None

    def reopen(self, number: int, chosen: Mapping[str, Any]) -> None:
        """Open a trial at a given point."""
        self.study.enqueue_trial({key: self._encode(key, value) for key, value in chosen.items()})
        self._open(number, self.study.ask(self.distributions), chosen)

    def finish(self, number: int, values: Sequence[float]) -> None:
        self.study.tell(self.open.pop(number), values)

    def prune(self, number: int, epoch: int, value: float) -> None:
        trial = self.open.pop(number)
        if len(self.study.directions) == 1:  # Optuna takes no early values otherwise
            trial.report(value, epoch)
        self.study.tell(trial, state=TrialState.PRUNED)

    def fail(self, number: int) -> None:
        self.study.tell(self.open.pop(number), state=TrialState.FAIL)

    def _open(self, number: int, trial: optuna.Trial, chosen: Mapping[str, Any]) -> None:
        trial.set_user_attr("trial", number)
        self.open[number] = trial
        self.tried.add(self.variant.config(chosen).digest())

    def _is_new(self, chosen: Mapping[str, Any]) -> bool:
        try:
            config = self.variant.config(chosen)
        except InputError:  # a combination in a space too vast to check beforehand
            return False
        if config.digest() in self.tried:
            return False
        return self.most_params is None or self.params_of(config) <= self.most_params

    def _check_that_something_fits(self) -> None:
        if self.most_params is None:
            return
        space, rng, sizes = self.variant.space, random.Random(0), []
        lowest = {key: domain.extremes()[0] for key, domain in space.items()}
        draws = ({k: space[k].draw(rng) for k in space} for _ in range(_RANDOM_ATTEMPTS))
        for chosen in itertools.chain([lowest], draws):
            with suppress(InputError):
                sizes.append(self.params_of(self.variant.config(chosen)))
                if sizes[-1] <= self.most_params:
                    return
        raise InputError(
            f"search.max_params is {self.most_params:,}, but the smallest model found in the "
            f"space of {self.variant.name} has {min(sizes, default=0):,}"
        )

    def _every_point(self) -> Iterator[dict[str, Any]]:
        """Only needed, and only listed, when draws keep landing on configs already tried."""
        values = [domain.values for domain in self.variant.space.values()]
        if None not in values:
            for point in itertools.product(*(listed or () for listed in values)):
                yield dict(zip(self.variant.space, point, strict=True))

    def _encode(self, key: str, value: Any) -> Any:
        return _as_choice(value) if isinstance(self.variant.space[key], Choices) else value

    def _decode(self, key: str, param: Any) -> Any:
        domain = self.variant.space[key]
        if isinstance(domain, Choices):
            return next(value for value in domain.values if _as_choice(value) == param)
        if domain.step is not None and not domain.whole:  # 0.3, not 0.30000000000000004
            return (domain.values or ())[round((param - domain.low) / domain.step)]
        return param


class _Grid(optuna.samplers.GridSampler):
    def after_trial(self, *_: Any, **__: Any) -> None:
        """Optuna's calls `study.stop()` at the last point, which raises under ask and tell."""


def _sampler(
    search: SearchSettings, distributions: Mapping[str, Any], earlier_trials: int
) -> optuna.samplers.BaseSampler:
    if search.sampler == "grid":  # it goes by trial number, so its order must stay the same
        return _Grid({key: d.choices for key, d in distributions.items()}, search.sampler_seed)
    seed = (search.sampler_seed + earlier_trials) % 2**32  # the same seed would repeat itself
    if search.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    random_first = min(10, max(3, search.trials // 3))
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=random_first, constant_liar=True)


def _distribution(domain: Domain, sampler: str) -> BaseDistribution:
    if isinstance(domain, Choices) or sampler == "grid":
        return CategoricalDistribution([_as_choice(value) for value in domain.values or ()])
    if domain.whole:
        return IntDistribution(int(domain.low), int(domain.high), domain.log, int(domain.step or 1))
    return FloatDistribution(domain.low, domain.high, domain.log, domain.step)


def _as_choice(value: Any) -> Any:
    """Optuna's choices are scalars."""
    return json.dumps(value) if isinstance(value, list | dict) else value
