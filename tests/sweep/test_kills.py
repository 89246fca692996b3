"""A search that is killed with SIGKILL again and again."""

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
    environment,
    epochs_done,
    numbers,
    records,
    start,
    wait_for,
)

import capsweep

STUDY = """
resources.parallel_runs: 1
seeds: 5
search:
  trials: 24
  seeds: 2
  space:
    train.lr: {low: 1e-4, high: 0.3, log: true}
    model.hidden: {low: 2, high: 32}
    model.fault: [fine, also-fine, nan]
"""


@pytest.mark.skipif("CAPSWEEP_TEST_LONG" not in os.environ, reason="takes several minutes")
def test_a_search_killed_100_times_ends_as_one_never_killed(study_file, out, tmp_path):
    """Four kills are of the command with Ray. The others are of forks that train without it."""
    path, folder, rng = study_file(LINEAR.replace("epochs: 4", "epochs: 8") + STUDY), out / "study", random.Random(0)
    calm = capsweep.run(path, tmp_path / "calm", debug=True).folder
    print("never killed:", len(records(calm)), "runs,", epochs_done(calm), "epochs")
    for part in range(2):
        for _ in range(2):
            process, target = start("run", path, "--out", out), epochs_done(folder) + 1
            wait_for(lambda: epochs_done(folder) >= target or process.poll() is not None, 600)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            os.killpg(process.pid, signal.SIGKILL)
            assert process.wait() == -signal.SIGKILL
            print("killed with Ray", len(records(folder)), epochs_done(folder), flush=True)
        script = [sys.executable, Path(__file__).with_name("kills.py"), path, out, "48", str(part)]
        subprocess.run(script, env=environment(), check=True)
    capsweep.run(path, out, debug=True)

    assert numbers(folder) == numbers(calm)
    assert [(r.stage, r.chosen, r.cause) for r in records(folder)] == [
        (r.stage, r.chosen, r.cause) for r in records(calm)
    ]
    assert {"done", "pruned", "failed"} == {r.status for r in records(folder)}
    assert_mlflow_matches(out, "study")
