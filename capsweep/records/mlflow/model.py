"""A final model in MLflow's `python_function` flavour, which holds no pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlflow.pyfunc

from capsweep.models import catalog
from capsweep.provenance import library_versions


def save_pyfunc(checkpoint: Path, model: Mapping[str, Any] | str, folder: Path) -> None:
    """`model` is a config's, or only its name. A user's model or stem takes its source along."""
    own = catalog.own_sources({"name": model} if isinstance(model, str) else model)
    modules = dict.fromkeys(str(path) for sources in own.values() for path in sources.modules)
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="capsweep.records.pyfunc",
        data_path=str(checkpoint),
        code_paths=list(modules) or None,
        pip_requirements=[f"capsweep>={library_versions().get('version.capsweep', '0')}"],
    )
