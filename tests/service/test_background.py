"""The service as a new user meets it: no cluster, and no address."""

import os
import shlex
import signal
import subprocess

import psutil
import pytest
import requests
from helpers import (
    CAPSWEEP,
    assert_mlflow_matches,
    cli,
    command,
    environment,
    epochs_done,
    numbers,
    records,
    wait_for,
)
from service_lab import follow, project, states, submit, wait_for_an_epoch

from capsweep.service import background

SLOW = ["name=slow", "model.slowed_by=$SLOW", "train.epochs=150", "seeds=1"]


@pytest.mark.long
@pytest.mark.isolated
def test_three_studies_outlive_their_terminal(tmp_path, monkeypatch, capsys):
    here = project(tmp_path / "my project")
    out = here / "results"
    monkeypatch.chdir(here)
    monkeypatch.setenv("CAPSWEEP_IDLE_SECONDS", "5")
    (tmp_path / "slow").touch()
    slowly = environment(
        SLOW=str(tmp_path / "slow")
    )  # the first submit, which starts Ray, lacks it
    first = f"{CAPSWEEP} submit study.yaml"
    typed = [
        f"{first} name=one train.lr=0.01",
        f"SLOW={slowly['SLOW']} {first} {shlex.join(SLOW)}",
        f"{first} 'name=two; $(x)' train.lr=0.1",
        "sleep 600",
    ]
    with subprocess.Popen(
        ["bash", "-ec", "\n".join(typed)], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as terminal:
        one, slow, two = (terminal.stdout.readline().strip() for _ in range(3))
        os.killpg(terminal.pid, signal.SIGHUP)
    assert list(states()) == [one, slow, two]
    assert submit(*SLOW) == slow
    assert f"capsweep stop {slow}" in cli("submit", "study.yaml", "name=slow", status=2).stderr
    full = environment(CAPSWEEP_MAX_JOBS="1")
    assert "queue is full" in cli("submit", "study.yaml", status=2, env=full).stderr
    (here / "hidden.txt").write_text("not what was submitted")

    ray = background.running()
    assert requests.get(f"{ray.url}/api/jobs/", timeout=60).status_code == 401
    listening = [one for one in psutil.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip.removeprefix("::ffff:") for one in listening} == {"127.0.0.1"}

    wait_for_an_epoch(out / "slow")
    assert f"{slow} is stopped" in cli("stop", slow).stderr
    [cut_off] = records(out / "slow")
    assert 0 < len(cut_off.history) < 150
    assert "Results are in" in follow(one) and "Results are in" in follow(two)

    (here / "hidden.txt").write_text("5")
    again = submit(*SLOW)
    assert "Resuming slow" in follow(again)
    assert records(out / "slow")[0].history[: len(cut_off.history)] == cut_off.history
    assert epochs_done(out / "slow") == 150

    wait_for(lambda: not _others())
    assert states() == {one: "done", slow: "stopped", two: "done", again: "done"}
    assert "Interrupted" in command(capsys, "logs", slow)
    assert "slow: finished" in command(capsys, "status", again)
    assert command(capsys, "status").count("finished") == 3
    for id, name in ((one, "one"), (two, "two; $(x)"), (again, "slow")):
        assert command(capsys, "fetch", id, "--out", "home") == f"home/{name}\n"
        assert numbers(here / "home" / name) == numbers(out / name)
        assert command(capsys, "table", f"home/{name}") == command(capsys, "table", out / name)
        assert_mlflow_matches(out, name)


def _others():
    """In the test's own table of processes."""
    others = [one for one in psutil.process_iter() if one.pid not in (1, os.getpid())]
    return [one for one in others if one.status() != psutil.STATUS_ZOMBIE]
