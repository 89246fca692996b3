import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from capsweep.cli import main
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
CAPSWEEP = str(BIN / "capsweep")
BROWSER = [shutil.which("chromium"), shutil.which("chromedriver")]

# The real model, as small as it gets.
CAPSULES = """\
data: {name: digits, size: 17, train_size: 64, val_size: 40}
model: {name: uncertain, widths: [4, 2, 2, 2]}
train: {recipe: none, epochs: 2, batch_size: 32}
resources: {gpus_per_worker: 0}
"""
# A user's own model, for tests of everything around the training.
LINEAR = """\
data: {name: digits, size: 8, shift: 0, train_size: 128, val_size: 100}
model: {name: "own_models:linear"}
train: {recipe: none, epochs: 4, batch_size: 32}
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
    """A costly condition is checked less often, to leave the cores to what it waits for."""
    deadline = time.monotonic() + seconds
    while True:
        before = time.thread_time()
        found = condition()
        if found:
            return found
        assert time.monotonic() < deadline, "waited in vain"
        cost = time.thread_time() - before
        time.sleep(min(0.05 + 20 * cost, 0.25))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def chromium():
    """It can reach loopback only."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER[0]
    for flag in ("headless", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:  # Chromium refuses to start as root with its sandbox
        options.add_argument("--no-sandbox")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    return webdriver.Chrome(options, webdriver.ChromeService(BROWSER[1]))


def records(path):
    folder = StudyFolder(path)
    return folder.records() if folder.exists() else []


def record_file(path, record):
    (file,) = (path / "state" / "runs").glob(f"{record.run}.*.json")
    return file


def edit_run(path, record, **changes):
    """As no part of capsweep would."""
    files = StudyFolder(path).files
    (run,) = files.read_runs([record_file(path, record)], pytest.fail)
    files.write(replace(run, **changes))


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


def assert_numbers_are_kept(before, after):
    """Of `numbers`. A stored model may gain the metrics that it lacked."""
    for key, (status, history, scores) in before.items():
        assert after[key][:2] == (status, history) and scores.items() <= after[key][2].items()


def mlflow_runs(out, name, uri=None):
    """The client, the parent runs by name, and the child runs. Only "superseded" marks a name."""
    from mlflow import MlflowClient  # an isolated test that has no use for it saves a second

    client = MlflowClient(uri or store.embedded_uri(out))
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert len({run.info.run_name for run in runs}) == len(runs)
    marks = {"superseded": " (superseded)"}
    names = [run.data.tags["config"] + marks.get(run.data.tags.get("stage"), "") for run in parents]
    return client, dict(zip(names, parents, strict=True)), children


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


def history(client, run, key):
    return sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key))


def assert_the_row_has_the_mean_curve(out, seeds, uri=None):
    client, parents, children = mlflow_runs(out, "study", uri)
    row, runs = parents["study"], records(out / "study")
    mean = np.mean([[line["val_error"] for line in run.history] for run in runs], axis=0)
    assert len(runs) == row.data.metrics["n"] == seeds
    assert np.allclose(history(client, row, "val_error"), [*enumerate(mean, 1)])
    assert row.data.metrics["val_error_mean"] == pytest.approx(mean[-1])
    for key in ("n", "val_error_mean", "test_error_mean", "test_error_std"):
        assert {step for step, _ in history(client, row, key)} == {0}
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {row.info.run_id}


def attached(client, path, tmp_path, study="study"):
    holder = client.get_experiment_by_name(study).tags[store.ATTACHED_TAG]
    return Path(client.download_artifacts(holder, f"study/{path}", str(tmp_path))).read_text()


def attach_a_report(folder):
    from capsweep.tracking.attachments import attach

    (folder / "figures").mkdir(exist_ok=True)
    files = [folder / "report.html", folder / "figures" / "methods.png"]
    for file in files:
        file.write_text("the conclusion")
    assert attach(StudyFolder(folder), records(folder), files) is None


def start_minio(folder, monkeypatch):
    """For an isolated test. Returns a function that lists the bucket."""
    from pyarrow import fs

    variables = {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
        "AWS_ACCESS_KEY_ID": "minioadmin",
        "AWS_SECRET_ACCESS_KEY": "minioadmin",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (folder / "lab").mkdir(parents=True)
    subprocess.Popen(
        ["minio", "server", "--quiet", "--address", "127.0.0.1:9000", folder],
        env=os.environ
        | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder.parent)},
    )
    wait_for(lambda: is_listening(9000))
    keys = {"access_key": "minioadmin", "secret_key": "minioadmin", "region": "us-east-1"}
    s3 = fs.S3FileSystem(endpoint_override=variables["AWS_ENDPOINT_URL"], **keys)
    return lambda: [f.path for f in s3.get_file_info(fs.FileSelector("lab", recursive=True))]
