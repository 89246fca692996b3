"""A user's own metrics: importing them, and telling when their code has changed."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capsweep import reads
from capsweep.errors import InputError
from capsweep.metrics import OPTIONAL, own_paths
from capsweep.study.schema import Config
from capsweep.user_code import Sources, cached_until_edited, import_own


@cached_until_edited
def _imported(path: str) -> tuple[Callable[..., Any], Sources]:
    function, sources = import_own(path, "metric", alone=True)
    if not callable(function):
        raise InputError(f"the metric {path} should be a function of (probabilities, labels)")

    def recorded(*arguments: Any) -> Any:
        with reads.recording(path):
            return function(*arguments)

    return recorded, sources


def own_metrics(config: Config) -> dict[str, Callable[..., Any]]:
    """By name. Raises `InputError`."""
    return {name: _imported(path)[0] for name, path in own_paths(config.metrics).items()}


def metric_sources(config: Config) -> dict[str, Sources]:
    """By name."""
    return {name: _imported(path)[1] for name, path in own_paths(config.metrics).items()}


def metric_digests(config: Config) -> dict[str, str]:
    """For all of `metrics`, by name. Ours have an empty digest.

    A user's covers its code and the files that it has read, so the function must have been tried.
    """
    digests = {name: "" for name in config.metrics if name in OPTIONAL}
    for name, sources in metric_sources(config).items():
        function = sources.path.partition(":")[2].partition(".")[0]
        further = []
        for file, digest in reads.files_read(sources.path, sources.root, function).items():
            if Path(reads.path_of(file, sources.root)) not in sources.files:
                further.append(digest)
        digests[name] = sources.digest
        if further:
            everything = repr([sources.digest, *sorted(further)])
            digests[name] += hashlib.sha256(everything.encode()).hexdigest()[:8]
    return digests
