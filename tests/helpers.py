import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

from capsweep.cli import main
from capsweep.records.folder import StudyFolder
from capsweep.records.mlflow import store

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
CAPSWEEP = str(BIN / "capsweep")

# The real model, as small as it gets.
CAPSULES = """\
data: {name: digits, size: 17, train_size: 64, val_size: 40}
model: {name: uncertain, widths: [4, 2, 2, 2]}
train: {epochs: 2, batch_size: 32}
resources: {gpus_per_worker: 0}
"""
# A user's own model, for tests of everything around the training.
LINEAR = """\
data: {name: digits, size: 8, shift: 0, train_size: 128, val_size: 100}
model: {name: "own_models:linear"}
train: {epochs: 4, batch_size: 32}
resources: {gpus_per_worker: 0}
"""


def environment(**more):
    paths = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | more


def cli(*arguments, status=0, cwd=None, env=None, prefix=()):
    done = subprocess.run(
        [*prefix, CAPSWEEP, *map(str, arguments)],
        cwd=cwd,
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or "--debug" in arguments, done.stderr
    return done


def command(capsys, *arguments, status=0, stream="out"):
    """The command in this process, which saves the seconds of importing."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    said = capsys.readouterr()
    assert ended.value.code == status, said.err
    return getattr(said, stream)


def start(*arguments, env=None, cwd=None):
    """The command in the background, in a process group of its own as a shell would put it."""
    return subprocess.Popen(
        [CAPSWEEP, *map(str, arguments)],
        cwd=cwd,
        env=env or environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def records(path):
    folder = StudyFolder(path)
    return folder.records() if folder.exists() else []


def epochs_done(path):
    return sum(len(record.history) for record in records(path))


def numbers(path):
    """Every metric of every run, apart from the times."""
    return {
        record.id: (
            record.status,
            [{k: v for k, v in line.items() if "seconds" not in k} for line in record.history],
            record.scores,
        )
        for record in records(path)
    }


def mlflow_runs(out, name, uri=None):
    """The client, the parent runs by name, and the child runs."""
    client = MlflowClient(uri or store.embedded_uri(out))
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert len({run.info.run_name for run in runs}) == len(runs)
    return client, {run.info.run_name: run for run in parents}, children


def assert_mlflow_matches(out, name, uri=None):
    """One run for each record, with each epoch once, and none left running."""
    client, parents, children = mlflow_runs(out, name, uri)
    by_id = {record.id: record for record in records(out / name)}
    assert sorted(run.data.tags["capsweep.key"] for run in children) == sorted(by_id)
    assert "RUNNING" not in {run.info.status for run in [*parents.values(), *children]}
    for run in children:
        record = by_id[run.data.tags["capsweep.key"]]
        logged = client.get_metric_history(run.info.run_id, "val_error")
        assert sorted((metric.step, metric.value) for metric in logged) == [
            (line["epoch"], line["val_error"]) for line in record.history
        ]
        assert run.data.tags["status"] == record.status
