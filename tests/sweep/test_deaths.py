import subprocess
import sys
from types import SimpleNamespace

import psutil
from faulty_models import WATCHDOG
from helpers import wait_for

from capsweep.data_parallel import LostWorkerError
from capsweep.executors.ray import train

KILLED_DRIVER = """
import os, pathlib, subprocess, sys
from capsweep.executors.ray.reaper import reaped

with reaped(pathlib.Path(sys.argv[1])) as variables:
    alone = {"start_new_session": True, "stdout": subprocess.DEVNULL}
    print(subprocess.Popen(["sleep", "600"], env=os.environ | variables, **alone).pid, flush=True)
    os.kill(os.getpid(), 9)
"""


def test_an_aborted_workers_last_words_are_the_cause(tmp_path, monkeypatch):
    context = SimpleNamespace(get_node_id=lambda: "here")
    monkeypatch.setattr(train.ray, "get_runtime_context", lambda: context)
    (tmp_path / "1").write_text(WATCHDOG)
    logs = {rank: train.ErrorLog("here", str(tmp_path / str(rank))) for rank in (0, 1)}
    error = SimpleNamespace(worker_failures={0: LostWorkerError("Connection closed by peer")})
    cause = train.cause_of_death(error, logs)
    assert cause.startswith("worker 1 aborted: Process group watchdog thread terminated")
    assert "NCCL error: remote process (NCCL_DEBUG" in cause
    assert train.cause_of_death(error, {}).endswith("others: Connection closed by peer")


def test_a_killed_drivers_processes_and_folder_go_too(tmp_path):
    (folder := tmp_path / "session").mkdir()
    done = subprocess.run([sys.executable, "-c", KILLED_DRIVER, folder], stdout=subprocess.PIPE)
    wait_for(lambda: not folder.exists(), seconds=60)
    pid = int(done.stdout)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
