"""A user's own metrics: importing them, and telling when their code has changed."""

from collections.abc import Callable
from typing import Any

from capsweep.errors import InputError
from capsweep.metrics import OPTIONAL, own_paths
from capsweep.study.schema import Config
from capsweep.user_code import Sources, cached_until_edited, import_own


@cached_until_edited
def _imported(path: str) -> tuple[Callable[..., Any], Sources]:
    function, sources = import_own(path, "metric", alone=True)
    if not callable(function):
        raise InputError(f"the metric {path} should be a function of (probabilities, labels)")
    return function, sources


def own_metrics(config: Config) -> dict[str, Callable[..., Any]]:
    """By name. Raises `InputError`."""
    return {name: _imported(path)[0] for name, path in own_paths(config.metrics).items()}


def metric_sources(config: Config) -> dict[str, Sources]:
    """By name."""
    return {name: _imported(path)[1] for name, path in own_paths(config.metrics).items()}


def own_digests(config: Config) -> dict[str, str]:
    """Of each function's code, by name."""
    return {name: sources.digest for name, sources in metric_sources(config).items()}


def metric_digests(config: Config) -> dict[str, str]:
    """For all of `metrics`, by name. Ours have an empty digest."""
    return {name: "" for name in config.metrics if name in OPTIONAL} | own_digests(config)
