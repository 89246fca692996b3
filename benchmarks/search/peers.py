"""The searchers that ours is measured against. Each trains one trial at a time.

None looks at the budget, so one search gives the pick at every budget up to its own.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.search.problems import Config, Problem

_FAILED = 90.0  # the error that a peer is told for a run that has diverged

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Outcome(NamedTuple):
    config: Config
    errors: list[float]  # as far as it was trained


def _distributions(problem: Problem) -> dict[str, BaseDistribution]:
    distributions: dict[str, BaseDistribution] = {}
    for key, given in problem.space.items():
        kind = IntDistribution if isinstance(given["low"], int) else FloatDistribution
        distributions[key] = kind(given["low"], given["high"], log=given.get("log", False))
    return distributions


def _curve(problem: Problem, config: Config) -> list[float]:
    return [_FAILED if math.isnan(error) else error for error in problem.curve(config, 0)]


def gp_sampler(problem: Problem, seed: int) -> Iterator[Outcome]:
    """With five random trials first, which suits these budgets better than the default ten."""
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed, n_startup_trials=5))
    while True:
        trial = study.ask(_distributions(problem))
        errors = _curve(problem, trial.params)
        study.tell(trial, errors[-1])
        yield Outcome(trial.params, errors)


def tpe_with_hyperband(problem: Problem, seed: int) -> Iterator[Outcome]:
    study = optuna.create_study(
        study_name=f"search {seed}",  # it decides the brackets
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.HyperbandPruner(max_resource=problem.epochs),
    )
    while True:
        trial = study.ask(_distributions(problem))
        errors = _curve(problem, trial.params)
        for epoch, error in enumerate(errors, start=1):
            trial.report(error, epoch)
            if epoch < problem.epochs and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, errors[-1])
        yield Outcome(trial.params, errors[:epoch])


class _TuneTrial(NamedTuple):
    """All that Tune's scheduler reads of a trial."""

    trial_id: str


def optuna_search_with_asha(problem: Problem, seed: int) -> Iterator[Outcome]:
    """Tune's own searcher and scheduler, called as Tune calls them."""
    searcher = OptunaSearch(_distributions(problem), metric="error", mode="min", seed=seed)
    scheduler = ASHAScheduler(metric="error", mode="min", max_t=problem.epochs)
    for number in itertools.count():
        trial: Any = _TuneTrial(str(number))
        config = searcher.suggest(trial.trial_id)
        errors = _curve(problem, config)
        scheduler.on_trial_add(None, trial)
        for epoch, error in enumerate(errors, start=1):
            result = {"error": error, "training_iteration": epoch}
            if scheduler.on_trial_result(None, trial, result) == TrialScheduler.STOP:
                break
            searcher.on_trial_result(trial.trial_id, result)
        searcher.on_trial_complete(trial.trial_id, result)
        yield Outcome(config, errors[:epoch])


Peer = Callable[[Problem, int], Iterator[Outcome]]
PEERS: dict[str, Peer] = {
    "GPSampler": gp_sampler,
    "TPE with Hyperband": tpe_with_hyperband,
    "OptunaSearch with ASHA": optuna_search_with_asha,
}


def picks(peer: Peer, problem: Problem, seed: int, budgets: Sequence[float]) -> list[Config]:
    """At each budget, the best of the trials that have finished within it."""
    finished = []
    spent = 0
    for outcome in peer(problem, seed):
        spent += len(outcome.errors)
        if len(outcome.errors) == problem.epochs:
            finished.append((spent / problem.epochs, outcome))
        if spent >= max(budgets) * problem.epochs:
            break
    best = []
    for budget in budgets:
        within = [outcome for cost, outcome in finished if cost <= budget]
        best.append(min(within, key=lambda outcome: outcome.errors[-1]).config)
    return best
