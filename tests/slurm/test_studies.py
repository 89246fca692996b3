"""Whole studies on a real Slurm with two nodes."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil
import pytest
import slurm_cluster
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    cli,
    environment,
    epochs_done,
    numbers,
    records,
)
from slurm_cluster import shell

from capsweep.service import slurm

pytestmark = [pytest.mark.long, pytest.mark.isolated(*slurm_cluster.PROGRAMS)]

STUDY = LINEAR.replace("own_models:linear", "slurm_models:watched") + "seeds: 2\n"
SEARCH = STUDY + "search: {space: {train.lr: {low: 0.001, high: 0.1, log: true}}, budget: 3}\n"
ASK_WITHOUT_THE_TOKEN = "import sys, ray; ray.init(sys.argv[1])"


class Lab:
    def __init__(self, folder, out):
        self.folder = folder
        self.out = out
        (folder / "tmp").mkdir()
        os.environ["XDG_STATE_HOME"] = str(folder / "state")
        slurm_cluster.start()

    def submit(self, *arguments):
        variables = environment(TEST_WATCHING=str(self.folder), TMPDIR="/tmp/ray")
        done = cli("submit", *arguments, "--slurm", "--out", self.out, env=variables)
        return done.stdout.strip()

    def hold(self, *starts):
        """The trial of `sbatch --test-only` takes an id too, so the first job is 2."""
        for start in starts:
            (self.folder / f"hold-{start}").touch()

    def wait(self, job, condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert time.monotonic() < deadline, self.log(job)
            assert not slurm.job(job).ended or condition(), self.log(job)
            time.sleep(1)

    def wait_until_held(self, job, start, nodes=1):
        self.wait(job, lambda: len(list(self.folder.glob(f"waiting-{start}-*"))) == nodes)

    def wait_until(self, job, state):
        self.wait(job, lambda: slurm.job(job).state == state)

    def log(self, job):
        return "".join(slurm.logs(job))

    def places(self):
        return [json.loads(line) for line in (self.folder / "places").read_text().splitlines()]


def processes_of(number):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("SLURM_JOB_ID") == str(number):
                found.append(process)
    return found


def assert_nothing_is_left():
    alive = [one for one in psutil.process_iter() if one.status() != psutil.STATUS_ZOMBIE]
    assert not [one.cmdline() for one in alive if "CAPSWEEP_RAY_SESSION" in one.environ()]
    assert not [path for path in Path("/tmp/ray").glob("capsweep-*") if path.is_dir()]


def listening_ports(processes):
    ports = []
    for process in processes:
        with suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN:
                    ports.append(connection.laddr)
    return ports


def serves_metrics(port):
    """Ray's metrics ask for no token."""
    with (
        suppress(OSError, HTTPException),
        closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection,
    ):
        connection.request("GET", "/metrics")
        return connection.getresponse().status == 200
    return False


def test_a_search_with_two_worker_runs_uses_both_nodes(tmp_path, out, study_file):
    lab = Lab(tmp_path, out)
    job = lab.submit(study_file(SEARCH), "resources.workers=2", "--nodes=2", "--cpus=1", "--gpus=1")
    followed = cli("logs", job, "--follow").stdout
    assert slurm.job(job).state == "done", followed
    assert followed == lab.log(job)
    assert "2 CPUs and 0 GPUs on 2 nodes" in followed  # Ray is not fooled by the files

    places = {(one["node"], one["address"], one["gpus"], one["workers"]) for one in lab.places()}
    assert places == {("a", "10.77.0.1", "1", 2), ("b", "10.77.0.2", "1", 2)}
    assert {place["cpus"] for place in lab.places()} == {2}
    finals = [run for run in records(out / "study") if run.stage == "final"]
    assert [(run.status, run.environment["workers"]) for run in finals] == [("done", "2")] * 2
    assert_mlflow_matches(out, "study")
    assert_nothing_is_left()

    assert "study: finished" in cli("status", job).stdout
    cli("fetch", job, "--out", tmp_path / "fetched")
    assert numbers(tmp_path / "fetched" / "study") == numbers(out / "study")


def test_a_study_that_is_requeued_twice_gives_the_numbers_of_one_that_is_not(
    tmp_path, out, study_file
):
    file = study_file(SEARCH)
    cli("run", file, "--out", out, "--debug")
    unbroken = numbers(out / "study")
    lab = Lab(tmp_path, out)
    lab.hold("2.0", "2.1")
    job = lab.submit(file, "--fresh", "--partition=spare", "--cpus=1", "--time=30")

    lab.wait_until_held(job, "2.0")
    shell("scontrol update job=2 EndTime=now+80")
    lab.wait_until(job, "queued")
    first = epochs_done(out / "study")
    assert_nothing_is_left()
    shell("scontrol update job=2 TimeLimit=30 StartTime=now")

    lab.wait_until_held(job, "2.1")
    shell("srun --partition=urgent --nodes=2 --cpus-per-task=2 true")  # `spare` cancels its jobs
    lab.wait_until(job, "queued")
    assert 0 < first < epochs_done(out / "study")
    assert_nothing_is_left()
    shell("scontrol update job=2 StartTime=now")

    lab.wait_until(job, "done")
    assert [place["start"] for place in lab.places()] == ["2.0", "2.1", "2.2"]
    assert "The job's time is up, so it goes back to the queue" in lab.log(job)
    assert "The job is pre-empted, so it goes back to the queue" in lab.log(job)
    assert lab.log(job).count("Earlier results are now in") == 1
    assert numbers(out / "study") == unbroken
    assert_mlflow_matches(out, "study")


def test_two_jobs_that_share_a_node_do_not_touch_each_other(tmp_path, out, study_file):
    file = study_file(STUDY)
    lab = Lab(tmp_path, out)
    lab.hold("2.0", "4.0")
    wide = lab.submit(file, "name=wide", "--nodes=2", "--cpus=1")
    narrow = lab.submit(file, "name=narrow", "--cpus=1", "--fresh")
    lab.wait_until_held(wide, "2.0", nodes=2)
    lab.wait_until_held(narrow, "4.0")
    places = {(place["start"], place["cpus"]) for place in lab.places()}
    assert places == {("2.0", 2), ("4.0", 1)}

    tokens = []
    for number in (2, 4):
        variables = [process.environ() for process in processes_of(number)]
        (token,) = {one["RAY_AUTH_TOKEN"] for one in variables if "RAY_AUTH_TOKEN" in one}
        tokens.append(token)
    assert tokens[0] != tokens[1]
    command_lines = shell("ps -eww -o args")
    assert not [token for token in tokens if token in command_lines]
    folders = [path for path in Path("/tmp/ray").glob("capsweep-*") if path.is_dir()]
    assert [path.stat().st_mode & 0o777 for path in folders] == [0o700] * 3
    first_free = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    assert min(port for _, port in listening_ports(processes_of(2) + processes_of(4))) >= first_free
    for host, port in listening_ports(processes_of(4)):
        assert host.removeprefix("::ffff:") == "127.0.0.1"
        assert not serves_metrics(port)
    head = next(place["head"] for place in lab.places() if place["start"] == "2.0")
    stranger = subprocess.run(
        [sys.executable, "-c", ASK_WITHOUT_THE_TOKEN, head],
        env=environment(RAY_AUTH_TOKEN=tokens[1]),
        capture_output=True,
        text=True,
    )
    assert "AuthenticationError" in stranger.stderr

    servers = [one for one in processes_of(4) if one.name() in ("raylet", "gcs_server")]
    cli("stop", wide)
    assert slurm.job(wide).state == "stopped"
    assert not processes_of(2)
    assert [server.is_running() for server in servers] == [True, True]
    assert "lost its worker" not in lab.log(narrow)

    shell("scancel --batch --signal=USR1 4")
    lab.wait_until(narrow, "queued")
    time.sleep(2)  # Slurm's own wait of two minutes is skipped, but its clock counts whole seconds
    shell("scontrol update job=4 StartTime=now")
    lab.wait_until(narrow, "done")
    assert [run.status for run in records(out / "narrow")] == ["done"] * 2
    assert_mlflow_matches(out, "narrow")
    assert_nothing_is_left()
