"""What one more run costs besides its own epochs: Ray, Optuna, records and MLflow."""

import io
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from capsweep import api
from capsweep.bench.feature import KEEP_IT_LOCAL
from capsweep.bench.tables import made_up_study, save_study
from capsweep.environment import environment
from capsweep.planning.runs import Address
from capsweep.records.folder import StudyFolder
from capsweep.records.neighbours import neighbours
from capsweep.study.yaml_files import to_yaml

_RUNS_A_STORED_STUDY, _STORED_EPOCHS = 1000, 30


@dataclass(frozen=True)
class Cost:
    """Of one run: the wall-clock time outside its epochs, and the driver's CPU time.

    A command also finds the `stored_runs` of other studies once, by the names of their files.
    """

    runs: int
    seconds: float
    driver_cpu_seconds: float
    stored_runs: int
    lookup_seconds: float


def cost_of_a_run(runs: int, stored_runs: int) -> Cost:
    """From a real TPE search of tiny runs, one at a time, so that nothing hides behind training.

    The clocks run from the end of the first run, which leaves out start-up, until the study
    returns, which counts shutting down, the tables and MLflow's last writes against the runs.
    The stored runs are made up, and are not in MLflow.
    """
    study = {
        "data": {"name": "digits", "size": 17, "train_size": 32, "val_size": 32},
        "model": {"widths": [4, 2, 2, 2]},
        "train": {"epochs": 1},
        "seeds": 1,
        "resources": {"parallel_runs": 1, "gpus_per_worker": 0},
        "search": {
            "sampler": "tpe",
            "trials": runs - 1,
            "finalists": 1,
            "space": {"train.lr": {"low": 1e-3, "high": 1e-1, "log": True}},
        },
    }
    with tempfile.TemporaryDirectory() as scratch, _cpu_clock() as readings:
        _store(Path(scratch), stored_runs)
        lookup = _lookup_seconds(Path(scratch))
        path = Path(scratch, "bench.yaml")
        path.write_text(to_yaml(study))
        with environment(KEEP_IT_LOCAL), redirect_stderr(io.StringIO()):
            results = api.run(path, scratch, address="local")
        ended, cpu_ended = time.time(), time.process_time()
        first, *others = sorted(StudyFolder(results.folder).records(), key=lambda run: run.updated)
    cpu_started = max(cpu for moment, cpu in readings if moment <= first.updated)
    waited = ended - first.updated - sum(run.seconds for run in others)
    driver = (cpu_ended - cpu_started) / len(others)
    return Cost(runs, waited / len(others), driver, stored_runs, lookup)


def _store(out: Path, runs: int) -> None:
    for first in range(0, runs, _RUNS_A_STORED_STUDY):
        name = f"stored{first}"
        some = min(_RUNS_A_STORED_STUDY, runs - first)
        save_study(StudyFolder(out / name), *made_up_study(name, some, _STORED_EPOCHS))


def _lookup_seconds(out: Path) -> float:
    started = time.perf_counter()
    for other in neighbours(StudyFolder(out / "bench")):
        other.runs_at(Address("", 0, True))
    return time.perf_counter() - started


@contextmanager
def _cpu_clock() -> Iterator[list[tuple[float, float]]]:
    """Readings of the time and of this process's CPU time."""
    readings, stop = [(time.time(), time.process_time())], threading.Event()

    def read() -> None:
        while not stop.wait(0.05):
            readings.append((time.time(), time.process_time()))

    threading.Thread(target=read, daemon=True).start()
    try:
        yield readings
    finally:
        stop.set()
