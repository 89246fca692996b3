"""Long tests of the real command: killed again and again, stopped early, and short of memory."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    cli,
    environment,
    epochs_done,
    mlflow_runs,
    numbers,
    records,
    start,
    wait_for,
)

import capsweep
from capsweep.planning.decisions import Grant, Winner
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store

pytestmark = pytest.mark.long
STUDY = """
resources.parallel_runs: 1
seeds: 5
search:
  trials: 32
  seeds: 2
  space:
    train.lr: {low: 1e-4, high: 0.3, log: true}
    model.hidden: {low: 2, high: 32}
    model.fault: [fine, also-fine, nan]
"""


def choices(folder):
    return [fact for fact in StudyFolder(folder).read()[1] if isinstance(fact, Grant | Winner)]


@pytest.mark.parametrize(
    ("search", "kills"),
    [
        pytest.param("search.sampler: tpe", 100, id="tpe"),
        pytest.param("search.budget: 30", 20, id="curves"),
    ],
)
def test_a_search_killed_many_times_ends_as_one_never_killed(
    study_file, out, tmp_path, search, kills
):
    """Four kills are of the command with Ray. The others are of forks that train without it."""
    path, folder, rng = (
        study_file(LINEAR.replace("epochs: 4", "epochs: 8") + STUDY + search),
        out / "study",
        random.Random(0),
    )
    calm = capsweep.run(path, tmp_path / "calm", debug=True).folder
    print("never killed:", len(records(calm)), "runs,", epochs_done(calm), "epochs")
    for share in (0.4, 0.92):
        for _ in range(2):
            process, target = start("run", path, "--out", out), epochs_done(folder) + 1
            wait_for(lambda: epochs_done(folder) >= target or process.poll() is not None, 600)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            os.killpg(process.pid, signal.SIGKILL)
            assert process.wait() == -signal.SIGKILL
            print("killed with Ray", len(records(folder)), epochs_done(folder), flush=True)
        script = [
            sys.executable,
            Path(__file__).with_name("kills.py"),
            path,
            out,
            str(kills // 2 - 2),
        ]
        subprocess.run(
            [*script, str(int(share * epochs_done(calm)))], env=environment(), check=True
        )
    capsweep.run(path, out, debug=True)

    assert numbers(folder) == numbers(calm)
    assert [(r.stage, r.chosen, r.cause) for r in records(folder)] == [
        (r.stage, r.chosen, r.cause) for r in records(calm)
    ]
    assert choices(folder) == choices(calm)
    assert {"done", "pruned", "failed"} == {r.status for r in records(folder)}
    assert_mlflow_matches(out, "study")


def test_sigterm_while_workers_start_leaves_nothing_running(study_file, out):
    process = start("run", study_file(LINEAR), "--out", out)
    try:
        wait_for(lambda: list((out / store.ARTIFACTS).rglob("study.yaml")), 600)
    finally:
        os.killpg(process.pid, signal.SIGTERM)
    said = process.communicate(timeout=300)[0]
    assert process.returncode == 130 and "Traceback" not in said
    _, parents, children = mlflow_runs(out, "study")
    assert children and {run.info.status for run in (*parents.values(), *children)} == {"KILLED"}


def test_three_trials_of_a_grid_of_a_hundred_million_fit_in_4_gb(study_file, out):
    space = (
        "{train.lr: {low: 1e-4, high: 1, step: 1e-4}, train.warmup_steps: {low: 1, high: 10000}}"
    )
    path = study_file(f"{LINEAR}search: {{sampler: grid, trials: 3, space: {space}}}")
    cli("run", path, "--out", out, "--debug", prefix=["prlimit", "--data=4000000000"])
    assert {r.trial for r in records(out / "study") if r.stage == "search"} == {0, 1, 2}
