"""Faults, on real processes."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time

import psutil
import pytest
from helpers import (
    CAPSULES,
    LINEAR,
    assert_mlflow_matches,
    cli,
    command,
    environment,
    epochs_done,
    free_port,
    is_listening,
    mlflow_runs,
    numbers,
    records,
    start,
    wait_for,
)

import capsweep
from capsweep.tracking import store

pytestmark = pytest.mark.slow
KILLS = int(os.environ.get("CAPSWEEP_TEST_KILLS", 1))
KILLED = f"""{CAPSULES}
variants:
  fixed: {{seeds: {2 + 2 * KILLS}, train.epochs: 12}}
  searched:
    train.epochs: 8
    search: {{trials: {2 + 2 * KILLS}, finalists: 2, space: {{train.lr: {{low: 1e-3, high: 0.1}}}}}}
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_study_killed_at_random_moments_ends_as_one_never_killed(study_file, out):
    path, folder, rng = study_file(KILLED), out / "study", random.Random(0)
    finished = {}
    for kill in range(KILLS):
        process = start("run", path, "--out", out)
        if kill % 5 == 4:
            time.sleep(rng.uniform(0, 15))  # while it starts
        else:
            target = epochs_done(folder) + rng.randint(1, 25)
            wait_for(lambda: epochs_done(folder) >= target or process.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 0.2))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        finished = {r.id: r for r in records(folder) if r.status in ("done", "failed")} | finished
    cli("run", path, "--out", out)

    after = {record.id: record for record in records(folder)}
    assert finished.items() <= after.items()
    trials = [r for r in after.values() if r.stage == "search"]
    assert len({r.trial for r in trials}) == len({r.config.digest() for r in trials}) > 1
    assert sum(len(r.history) for r in trials) <= 8 * (2 + 2 * KILLS)
    assert_mlflow_matches(out, "study")
    apart = ["name=calm", "variants.searched=none"]
    calm = capsweep.run(path, out, overrides=apart, fresh=True, debug=True)
    assert numbers(calm.folder).items() <= numbers(folder).items()


def test_a_running_study_is_visible_refuses_a_second_driver_and_stops_on_ctrl_c(
    study_file, out, capsys
):
    path = study_file(LINEAR)
    arguments = ("run", path, "train.epochs=100000", "model.pause=0.05", "--out", out)
    process = start(*arguments)
    try:
        wait_for(lambda: epochs_done(out / "study") > 2)
        live = wait_for(lambda: [r for r in mlflow_runs(out, "study")[2] if r.data.metrics])
        assert live[0].info.status == "RUNNING" and "val_error" in live[0].data.metrics
        assert "study: running" in command(capsys, "status", out / "study")
        assert "another capsweep is running" in cli(*arguments, "--fresh", status=2).stderr
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) > 3
    finally:
        os.killpg(process.pid, signal.SIGINT)
    said = process.communicate(timeout=60)[0]
    assert process.returncode == 130 and "Traceback" not in said
    wait_for(lambda: not any(map(is_alive, children)), seconds=10)
    assert {run.data.tags["status"] for run in mlflow_runs(out, "study")[2]} == {"interrupted"}
    assert "study: stopped" in command(capsys, "status", out / "study")


def test_ctrl_c_while_ray_starts_leaves_nothing_behind(study_file, out):
    process = start("run", study_file(LINEAR), "--out", out)
    driver = psutil.Process(process.pid)
    wait_for(lambda: len(driver.children(recursive=True)) > 3)
    os.killpg(process.pid, signal.SIGINT)
    seen = set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            seen.update(driver.children(recursive=True))
        time.sleep(0.05)
    assert process.returncode == 130, process.communicate()[0]
    wait_for(lambda: not any(map(is_alive, seen)), seconds=10)


def test_a_dead_worker_is_retried_and_an_error_is_not(study_file, out, tmp_path):
    faults = ("die_once", "die", "raise", "memory")
    variants = "".join(
        f"  {fault}: {{model.fault: {fault}, model.notes: {tmp_path / fault}}}\n"
        for fault in faults
    )
    path = study_file(f"{LINEAR}seeds: 1\nvariants:\n  healthy: {{}}\n{variants}")
    done = cli("run", path, "--out", out, status=1)
    attempts = [(tmp_path / fault).read_text().count("built") for fault in faults]
    assert attempts == [2, 3, 1, 1]
    healthy, recovered, *_ = numbers(out / "study").values()
    assert recovered == healthy
    assert "die: 1 of 1 seeds failed (its worker died 3 times" in done.stdout
    assert "raise: 1 of 1 seeds failed (ZeroDivisionError" in done.stdout
    assert "(out of memory; lower train.batch_size" in done.stdout
    assert "own_models.py" in (out / "study" / "ray.log").read_text()


@pytest.mark.isolated()
def test_a_full_disk_loses_no_earlier_result(study_file, tmp_path):
    """A record fits and a checkpoint does not, so the error arises inside Tune's callback."""
    disk, path = tmp_path / "disk", study_file(LINEAR + "seeds: 2\nmodel.hidden: 1000")
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", disk], check=True)
    first = capsweep.run(path, disk, overrides=["seeds=1"], debug=True)
    (earlier,) = records(first.folder)
    room = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 600_000))

    assert ".safetensors: No space left" in cli("run", path, "--out", disk, status=2).stderr
    assert records(first.folder)[0] == earlier
    (disk / "filler").unlink()
    capsweep.run(path, disk, debug=True)
    roomy = capsweep.run(path, tmp_path / "roomy", debug=True)
    assert numbers(first.folder) == numbers(roomy.folder)
    assert_mlflow_matches(disk, "study")


def test_a_silent_mlflow_server_stalls_nothing_and_catches_up_later(
    study_file, out, tmp_path, monkeypatch
):
    port, path = free_port(), study_file(LINEAR)
    uri = f"http://127.0.0.1:{port}"
    with socket.create_server(("127.0.0.1", port)):  # accepts, and never answers
        variables = environment(MLFLOW_TRACKING_URI=uri, MLFLOW_HTTP_REQUEST_TIMEOUT="600")
        process = start("run", path, "--debug", "--out", tmp_path / "own", env=variables)
        wait_for(lambda: epochs_done(tmp_path / "own" / "study") == 12)
    said = process.communicate(timeout=120)[0]
    assert process.returncode == 0 and "MLflow is behind" in said
    before = records(tmp_path / "own" / "study")

    server = start("ui", "--out", out, "--port", port)
    try:
        wait_for(lambda: is_listening(port))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert not capsweep.run(path, tmp_path / "own").problems
        assert_mlflow_matches(tmp_path / "own", "study", uri)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.communicate()
    assert records(tmp_path / "own" / "study") == before
    assert not (tmp_path / "own" / store.DATABASE).exists()
