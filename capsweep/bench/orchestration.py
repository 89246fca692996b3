"""What one more run costs besides its own epochs: Ray, Optuna, records and MLflow."""

import io
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import capsweep
from capsweep.environment import environment
from capsweep.records.folder import StudyFolder
from capsweep.study.writing import to_yaml


def seconds_a_run(trials: int) -> float:
    """From a real search of tiny runs, one at a time, so that nothing hides behind training.

    The clock starts when the first run ends, which leaves out start-up, and stops when the
    study returns, which counts shutting down and the last writes against the runs.
    """
    study = {
        "data": {"name": "digits", "size": 17, "train_size": 32, "val_size": 32},
        "model": {"widths": [4, 2, 2, 2]},
        "train": {"epochs": 1},
        "seeds": 1,
        "resources": {"parallel_runs": 1, "gpus_per_worker": 0},
        "search": {
            "trials": trials,
            "finalists": 1,
            "space": {"train.lr": {"low": 1e-3, "high": 1e-1, "log": True}},
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "bench.yaml")
        path.write_text(to_yaml(study))
        with (
            environment({"MLFLOW_TRACKING_URI": "", "CAPSWEEP_STORAGE": ""}),
            redirect_stderr(io.StringIO()),
        ):
            results = capsweep.run(path, scratch, address="local")
        ended = time.time()
        first, *others = sorted(StudyFolder(results.folder).records(), key=lambda run: run.updated)
    return (ended - first.updated - sum(run.seconds for run in others)) / len(others)
