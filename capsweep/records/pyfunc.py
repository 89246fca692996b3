"""A final model in MLflow's `python_function` flavour, which holds no pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd

from capsweep.errors import InputError
from capsweep.models import catalog
from capsweep.provenance import library_versions


def save_pyfunc(checkpoint: Path, model: Mapping[str, Any] | str, folder: Path) -> None:
    """`model` is a config's, or only its name. A user's model or stem takes its source along."""
    own = catalog.own_sources({"name": model} if isinstance(model, str) else model)
    modules = dict.fromkeys(str(path) for sources in own.values() for path in sources.modules)
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=__name__,
        data_path=str(checkpoint),
        code_paths=list(modules) or None,
        pip_requirements=[f"capsweep>={library_versions().get('version.capsweep', '0')}"],
    )


class _Model:
    def __init__(self, checkpoint: Path) -> None:
        from capsweep.training.classifier import Classifier

        self.classifier = Classifier.from_file(checkpoint)

    def predict(self, model_input: Any) -> pd.DataFrame:
        """As `capsweep predict`, from an array of images, or a list or one column of paths."""
        from capsweep.training.predicting import from_array, predict, read_inputs

        given, problems = np.asarray(model_input), list[str]()
        if given.dtype.kind in "OU":
            inputs = read_inputs(self.classifier, map(Path, given.ravel()), problems)
        else:
            inputs = from_array(self.classifier, given, "array")
        predictions = pd.DataFrame(predict(self.classifier, inputs, None))
        if problems:
            raise InputError("\n".join(problems))
        return predictions


def _load_pyfunc(path: str) -> _Model:
    """MLflow calls this."""
    return _Model(Path(path))
