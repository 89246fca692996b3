"""Stored MLflow models name this module, and MLflow calls it to load them."""

import pkgutil
from pathlib import Path


def _load_pyfunc(path: str) -> object:
    return pkgutil.resolve_name("capsweep.evaluation.prediction:ServedModel")(Path(path))
