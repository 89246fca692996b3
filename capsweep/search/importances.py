"""How much each setting mattered in a search."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from capsweep.formatting import format_value
from capsweep.search.optuna_study import quiet_study

_GOOD_SHARE = 0.3


def importances(space: Mapping[str, Any], ranked: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Each setting's share of the importance, from the trials' settings with the best first.

    PED-ANOVA (Watanabe et al. 2023) goes by rank alone, so pruned trials can take part.
    """
    kinds = {key: _distribution(domain) for key, domain in space.items()}
    study = quiet_study(sampler=optuna.samplers.RandomSampler())
    for rank, params in enumerate(ranked):
        own = {key: kinds[key] for key in params}
        study.add_trial(optuna.create_trial(params=params, distributions=own, value=rank))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_GOOD_SHARE)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _distribution(domain: Mapping[str, Any]) -> BaseDistribution:
    if "values" in domain:
        return CategoricalDistribution([format_value(value) for value in domain["values"]])
    return FloatDistribution(domain["low"], domain["high"], log=bool(domain.get("log")))
