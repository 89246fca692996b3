"""Two Ray nodes, each with its own network address, processes and folders."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    BIN,
    LINEAR,
    ROOT,
    assert_mlflow_matches,
    cli,
    epochs_done,
    numbers,
    records,
    start,
    wait_for,
)
from official_files import noise

import capsweep
from capsweep.data.own.cache import cache_folder

HEAD = "10.77.0.1"  # on a network that exists only in this test's namespaces
NODE = f"""
until ip link show node >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip addr add $NODE_IP/24 dev node; ip link set node up
for hidden in "$@"; do mount -t tmpfs none "$hidden"; done
exec "$0" start --address={HEAD}:6379 --node-ip-address=$NODE_IP $NODE_OPTIONS --block
"""
NOTICE_OF_PREEMPTION = f"""
import sys, ray
ray.init("{HEAD}:6379")
(node,) = [node for node in ray.nodes() if node["NodeManagerAddress"] == sys.argv[1]]
preemption = ray.core.generated.autoscaler_pb2.DRAIN_NODE_REASON_PREEMPTION
gcs = ray._private.worker.global_worker.gcs_client
assert gcs.drain_node(node["NodeID"].encode(), preemption, b"spot", 1)[0]
"""


def start_head(folder, cpus, dashboard):
    (folder / "home").mkdir()
    (folder / "home" / "ray_bootstrap_config.yaml").write_text("{}")  # no asking which cloud
    variables = os.environ | {
        "HOME": str(folder / "home"),
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": "a-token-for-this-test",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_timeout_ms": "3000",
    }
    # A bridge, because both ends of a node's link vanish with it.
    lan = f"ip link add lan type bridge && ip addr add {HEAD}/24 dev lan && ip link set lan up"
    subprocess.run(lan, shell=True, check=True)
    options = [f"--node-ip-address={HEAD}", f"--num-cpus={cpus}", "--disable-usage-stats"]
    options.append(f"--include-dashboard={dashboard}")
    subprocess.run([BIN / "ray", "start", "--head", *options], env=variables, check=True)
    return variables


def start_node(address, variables, work, options="--num-cpus=1"):
    hidden = [work, "/tmp/ray", ROOT / "capsweep", ROOT / "tests"]
    namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    node = subprocess.Popen(
        ["unshare", *namespaces, "bash", "-c", NODE, BIN / "ray", *hidden],
        env=variables | {"NODE_IP": address, "NODE_OPTIONS": options},
        cwd="/",
    )
    wait_for(
        lambda: Path(f"/proc/{node.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    )
    link = f"ip link add to{node.pid} master lan up type veth peer name node netns {node.pid}"
    subprocess.run(link.split(), check=True)
    return node


def runs_under_way(folder):
    return sum(run.status == "running" and bool(run.history) for run in records(folder))


def start_lab(tmp_path, cpus=1, dashboard=False):
    work = tmp_path / "work"
    work.mkdir()
    shutil.copy(ROOT / "tests" / "own_models.py", work)
    (work / "study.yaml").write_text(LINEAR + "seeds: 3")
    return work, start_head(tmp_path, cpus, dashboard)


@pytest.mark.isolated()
def test_a_study_grows_onto_a_second_node_and_outlives_it(tmp_path):
    work, variables = start_lab(tmp_path)
    address = ("--address", f"{HEAD}:6379")

    slow = ("train.epochs=25", "model.pause=0.1")
    driver = start("run", "study.yaml", *slow, *address, env=variables, cwd=work)
    folder = work / "results" / "study"
    wait_for(lambda: records(folder) or driver.poll() is not None)
    node = start_node("10.77.0.2", variables, work)
    wait_for(lambda: runs_under_way(folder) == 2 or driver.poll() is not None)
    node.kill()
    said = driver.communicate(timeout=300)[0]
    assert driver.returncode == 0 and "lost its worker and will go on" in said, said
    assert_mlflow_matches(work / "results", "study")
    alone = capsweep.run(work / "study.yaml", tmp_path, overrides=slow[:1], debug=True)
    assert numbers(folder) == numbers(alone.folder)


def actors_on(node):
    """By the titles that Ray gives its processes."""
    titles = []
    for process in psutil.Process(node.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            titles += process.cmdline()[:1]
    classes = {title.partition(".")[0].strip() for title in titles if title.startswith("ray::")}
    return classes - {"ray::IDLE", "ray::DashboardAgent", "ray::RuntimeEnvAgent"}


@pytest.mark.long
@pytest.mark.isolated()
def test_a_spot_node_holds_only_workers_and_their_run_outlives_it(tmp_path):
    """The node has more memory than the head, so Ray would put everything there."""
    work, variables = start_lab(tmp_path, cpus=0)
    variables["CAPSWEEP_WAIT_SECONDS"] = "300"
    large = f"--num-cpus=2 --memory={2**40}"
    node = start_node("10.77.0.2", variables, work, large)
    pair = ("resources.workers=2", "seeds=1", "train.epochs=40", "model.pause=0.2")
    driver = start("run", "study.yaml", *pair, "--address", f"{HEAD}:6379", env=variables, cwd=work)
    folder = work / "results" / "study"
    wait_for(lambda: epochs_done(folder) > 5 or driver.poll() is not None, seconds=300)
    assert actors_on(node) == {"ray::RayTrainWorker"}

    notice = [sys.executable, "-c", NOTICE_OF_PREEMPTION, "10.77.0.2"]
    subprocess.run(notice, env=variables, check=True)
    node.kill()
    start_node("10.77.0.3", variables, work, large)
    said = driver.communicate(timeout=240)[0]
    assert driver.returncode == 0 and "lost its worker and will go on" in said, said
    assert epochs_done(folder) == 40


@pytest.mark.long
@pytest.mark.isolated()
def test_workers_on_two_nodes_share_a_run_and_ray_job_submit_works(tmp_path):
    work, variables = start_lab(tmp_path, dashboard=True)
    address = ("--address", f"{HEAD}:6379")
    node = start_node("10.77.0.3", variables, work)
    pair = ("name=pair", "resources.workers=2", "seeds=1")
    np.savez(work / "own.npz", images=noise(400, 8, 8), labels=np.arange(400) % 2)
    mapped = variables | {"CAPSWEEP_MAP_ABOVE_MB": "0", "XDG_CACHE_HOME": str(work / "cache")}
    cli("run", "study.yaml", *pair, "data.path=own.npz", *address, env=mapped, cwd=work)
    fetched = next(cache_folder().glob("fetched/*.pixels"))
    assert fetched.read_bytes() == noise(400, 8, 8).tobytes()
    shutil.copy(ROOT / "tests" / "faulty_models.py", work)
    (work / "builds.txt").touch()  # a file that only the head has
    local_file = ("name=file", *pair[1:], "model.name=faulty_models:faulty", *address)
    failed = cli("run", "study.yaml", *local_file, status=2, env=variables, cwd=work)
    assert "'builds.txt' on 10.77.0.3; only modules are sent" in failed.stderr
    node.kill()
    assert [run.environment["workers"] for run in records(work / "results" / "pair")] == ["2"]

    hopeless = ("run", "study.yaml", "name=big", "resources.gpus_per_worker=1", *address)
    impatient = variables | {"CAPSWEEP_WAIT_SECONDS": "1"}
    assert "the cluster has 0" in cli(*hopeless, status=2, env=impatient, cwd=work).stderr

    job = [
        sys.executable,
        "-m",
        "capsweep",
        "run",
        "study.yaml",
        "seeds=1",
        "--out",
        tmp_path / "job",
    ]
    submit = [BIN / "ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=."]
    shutil.rmtree(work / "results")
    subprocess.run([*submit, "--", *job], env=variables, cwd=work, check=True)
    assert [run.status for run in records(tmp_path / "job" / "study")] == ["done"]
