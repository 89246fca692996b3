"""Two Ray nodes, each with its own network address, processes and folders."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    BIN,
    LINEAR,
    ROOT,
    assert_mlflow_matches,
    cli,
    numbers,
    records,
    start,
    wait_for,
)

import capsweep

HEAD, OTHER = "10.77.0.1", "10.77.0.2"  # on a link that exists only in this test's namespaces
NODE = f"""
until ip link show node >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip addr add {OTHER}/24 dev node; ip link set node up
for hidden in "$@"; do mount -t tmpfs none "$hidden"; done
exec "$0" start --address={HEAD}:6379 --node-ip-address={OTHER} --num-cpus=1 --block
"""


def start_head(folder):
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
    link = (  # a bridge, because both ends of the link vanish with the other node
        f"ip link add lan type bridge && ip addr add {HEAD}/24 dev lan && ip link set lan up && "
        "ip link add head type veth peer name node && ip link set head master lan up"
    )
    subprocess.run(link, shell=True, check=True)
    options = [f"--node-ip-address={HEAD}", "--num-cpus=1", "--disable-usage-stats"]
    subprocess.run([BIN / "ray", "start", "--head", *options], env=variables, check=True)
    return variables


def start_node(variables, hidden):
    namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    node = subprocess.Popen(
        ["unshare", *namespaces, "bash", "-c", NODE, BIN / "ray", *hidden], env=variables, cwd="/"
    )
    wait_for(
        lambda: Path(f"/proc/{node.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    )
    subprocess.run(["ip", "link", "set", "node", "netns", str(node.pid)], check=True)
    return node


def runs_under_way(folder):
    return sum(run.status == "running" and bool(run.history) for run in records(folder))


@pytest.mark.isolated()
def test_a_study_grows_onto_a_second_node_and_outlives_it(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    shutil.copy(ROOT / "tests" / "own_models.py", work)
    (work / "study.yaml").write_text(LINEAR + "seeds: 3")
    variables = start_head(tmp_path)
    address = ("--address", f"{HEAD}:6379")

    slow = ("train.epochs=25", "model.pause=0.1")
    driver = start("run", "study.yaml", *slow, *address, env=variables, cwd=work)
    folder = work / "results" / "study"
    wait_for(lambda: records(folder) or driver.poll() is not None)
    node = start_node(variables, hidden=[work, "/tmp/ray", ROOT / "capsweep", ROOT / "tests"])
    wait_for(lambda: runs_under_way(folder) == 2 or driver.poll() is not None)
    node.kill()
    said = driver.communicate(timeout=300)[0]
    assert driver.returncode == 0 and "lost its worker and will go on" in said, said
    assert_mlflow_matches(work / "results", "study")
    alone = capsweep.run(work / "study.yaml", tmp_path, overrides=slow[:1], debug=True)
    assert numbers(folder) == numbers(alone.folder)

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
