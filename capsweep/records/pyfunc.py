"""A final model in MLflow's `python_function` flavour, which holds no pickle."""

from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd

from capsweep.errors import InputError
from capsweep.models import catalog
from capsweep.provenance import library_versions


def save_pyfunc(checkpoint: Path, model_name: str, folder: Path) -> None:
    """A user's own model takes its source along."""
    sources = catalog.find(model_name).sources
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=__name__,
        data_path=str(checkpoint),
        code_paths=[str(path) for path in sources.modules] if sources else None,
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
