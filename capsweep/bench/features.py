"""The part `features`: each group of features, on a small input and on a large one."""

import pkgutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from capsweep.bench import example
from capsweep.bench.feature import CommandFailed, measure
from capsweep.messages import say

# Generators of `Feature`s. Each is imported when it is wanted, since some need MLflow or Ray.
_OF_IMAGES = {
    "load": "training_features:loading",
    "train": "training_features:training",
    "evaluate": "training_features:evaluating",
    "attack": "training_features:attacking",
    "run": "training_features:running",
    "predict": "model_features:predicting",
    "export": "model_features:exporting",
    "mlflow": "model_features:serving",
}
_OF_RUNS = {"table": "tables:table_features", "report": "tables:report_features"}
GROUPS = _OF_IMAGES | _OF_RUNS


def time_features(groups: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each feature and input, as `measure` gives it. A feature's rows are together."""
    rows = _time_on(groups, large=False) + _time_on(groups, large=True)
    names = [row["feature"] for row in rows]
    return sorted(rows, key=lambda row: names.index(row["feature"]))


def _time_on(groups: Sequence[str], large: bool) -> list[dict[str, Any]]:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        made = example.Example(Path(scratch), example.LARGE if large else example.SMALL)
        try:
            for group in dict.fromkeys(groups):
                say(f"Timing: {group}, on the {'large' if large else 'small'} input")
                rows += _time_group(group, made, large)
        finally:
            made.clear_cache()
    return rows


def _time_group(group: str, made: example.Example, large: bool) -> list[dict[str, Any]]:
    """What cannot run here, as without Ray or MLflow, is named and left out."""
    rows = []
    try:
        offer = pkgutil.resolve_name(f"capsweep.bench.{GROUPS[group]}")
        features = offer(made) if group in _OF_IMAGES else offer(made.folder, large)
        with closing(features):
            for feature in features:
                rows.append(measure(feature))
    except (ImportError, CommandFailed) as error:
        say(f"Left out the rest of {group}: {error}")
    return rows
