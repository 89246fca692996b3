"""A space and its values, as Optuna takes them."""

import json
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from capsweep.study.space import Choices, Domain


def quiet_study(**arguments: Any) -> optuna.Study:
    """Optuna would announce it on stderr."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(**arguments)
    finally:
        optuna.logging.set_verbosity(verbosity)


def distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choices):
        return CategoricalDistribution([encode(domain, value) for value in domain.values])
    if domain.whole:
        return IntDistribution(int(domain.low), int(domain.high), domain.log, int(domain.step or 1))
    return FloatDistribution(domain.low, domain.high, domain.log, domain.step)


def encode(domain: Domain, value: Any) -> Any:
    """Optuna's choices are scalars."""
    nested = isinstance(domain, Choices) and isinstance(value, list | tuple | dict)
    return json.dumps(value) if nested else value


def decode(domain: Domain, param: Any) -> Any:
    if isinstance(domain, Choices):
        return domain.values[[encode(domain, value) for value in domain.values].index(param)]
    if domain.step is not None and not domain.whole:  # 0.3, not 0.30000000000000004
        return (domain.values or ())[round((param - domain.low) / domain.step)]
    return param
