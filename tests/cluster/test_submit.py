"""`ray up`, `submit`, `rsync-down` and `down`, against real sshds."""

import os
import shutil
import sys

import pandas as pd
import psutil
import pytest
import yaml
from helpers import CAPSULES, ROOT, is_listening, mlflow_runs, records, wait_for
from official_files import write_mnist
from ssh_hosts import PROGRAMS, Laptop

from capsweep.tracking import store


@pytest.mark.isolated(*PROGRAMS)
def test_submit_runs_the_code_as_it_is_now_and_the_results_come_home(tmp_path):
    laptop = Laptop(tmp_path, "loopback.yaml")
    laptop.serve_on_loopback()
    ray, checkout, on_the_head = laptop.ray, laptop.checkout, laptop.home / "capsweep-cluster"

    for name in (".env", "capsweep/.env", "id_rsa"):
        (checkout / name).write_text("a secret")
    (checkout / "capsweep" / "gone.py").touch()
    ray("up", "-y")
    assert (on_the_head / "capsweep" / "gone.py").exists() and not (on_the_head / ".venv").exists()
    (checkout / "capsweep" / "gone.py").unlink()
    search = "search: {budget: 3, space: {train.lr: {low: 0.001, high: 0.1, log: true}}}"
    (checkout / "search_spaces/start/quickstart.yaml").write_text(f"{CAPSULES}seeds: 2\n{search}")
    worker = checkout / "capsweep" / "executors" / "worker.py"
    worker.write_text(worker.read_text().replace('"threads":', '"edited": "yes", "threads":'))

    caption = "it's (about) $5; no more"
    said = ray("submit", "capsweep/run.py", "--", "--out", "runs", f"table.caption={caption}")
    assert "test_error" in said and "of a budget of 3" in said
    assert "gone.yaml is neither a file" in ray("submit", "capsweep/run.py", "gone.yaml", status=1)
    assert "quickstart: finished" in ray("exec", "capsweep status runs/$CAPSWEEP_STUDY")
    assert caption in (on_the_head / "runs" / "quickstart" / "study.yaml").read_text()
    assert not (on_the_head / "capsweep" / "gone.py").exists()
    assert not [*on_the_head.rglob(".env"), *on_the_head.rglob("id_rsa")]
    ray("rsync-down", "~/capsweep-cluster/runs/", "results-cluster/")
    ray("down", "-y")
    assert not is_listening(6379)

    shutil.rmtree(on_the_head)
    fetched = checkout / "results-cluster"
    assert {run.environment["edited"] for run in records(fetched / "quickstart")} == {"yes"}
    assert "sampler: curves" in (fetched / "quickstart" / "study.yaml").read_text()
    store.relocate_artifacts(fetched)  # as `capsweep ui` does
    client, _, children = mlflow_runs(fetched, "quickstart")
    finals = [run for run in children if run.data.tags["stage"] == "final"]
    assert [len(client.list_artifacts(run.info.run_id)) for run in finals] == [2, 2]


@pytest.mark.long
@pytest.mark.isolated(*PROGRAMS)
def test_the_several_gpu_study_gives_a_table_from_two_cpu_workers(tmp_path):
    """On noise in MNIST's format, unless `CAPSWEEP_TEST_MNIST` names the real set's folder.

    The cluster file is one that a user has stored, and mounts the whole checkout.
    """
    laptop = Laptop(tmp_path, "loopback.yaml")
    laptop.serve_on_loopback()
    shutil.copy(
        ROOT / "tests/stored/every-model/cluster/loopback.yaml", laptop.checkout / "cluster"
    )
    real = os.environ.get("CAPSWEEP_TEST_MNIST")
    if real:
        sizes = [f"data.root={real}", "data.train_size=2000", "data.val_size=200"]
        sizes += ["data.test_size=500"]
    else:
        write_mnist(tmp_path / "mnist")
        sizes = [f"data.root={tmp_path / 'mnist'}", "data.val_size=20"]
    smaller = ["resources.workers=2", "resources.gpus_per_worker=0", "train.batch_size=32"]
    smaller += ["train.epochs=1", "search.budget=2", "search.finalists=1", "seeds=2", *sizes]

    laptop.ray("up", "-y")
    said = laptop.ray("submit", "capsweep/run.py", "--", "mnist-multi-gpu", *smaller)
    laptop.ray("rsync-down", "~/capsweep-cluster/results/", "results-cluster/")
    laptop.ray("down", "-y")
    assert "test_error" in said and not is_listening(6379)

    folder = laptop.checkout / "results-cluster" / "mnist-multi-gpu"
    runs = records(folder)
    assert [(run.status, run.environment["workers"]) for run in runs] == [("done", "2")] * 4
    (row,) = pd.read_csv(folder / "table.csv").to_dict("records")
    assert {"model.concentration", "train.beta", "model.widths.3"} <= set(row)
    assert 0 <= row["test_error_mean"] <= (70 if real else 100)


def raylets():
    found = [process.info for process in psutil.process_iter(["name", "status"])]
    return sum(one["name"] == "raylet" and one["status"] != "zombie" for one in found)


# Says which machines have joined, once all three have, and what a worker on each is given.
CENSUS = """
import os, time, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

def settings():
    from capsweep.executors.ray import rendezvous
    rendezvous.use_rays_interface()
    return [os.environ[name] for name in ("NCCL_SOCKET_IFNAME", "NCCL_DEBUG_FILE")]

ray.init()
deadline = time.monotonic() + 240
while len(nodes := [n for n in ray.nodes() if n["Alive"]]) < 3 and time.monotonic() < deadline:
    time.sleep(1)
for node in nodes:
    task = ray.remote(scheduling_strategy=On(node["NodeID"], soft=False))(settings)
    print("joined:", node["NodeManagerAddress"], *ray.get(task.remote()))
"""


@pytest.mark.long
@pytest.mark.isolated(*PROGRAMS)
def test_a_lab_file_starts_both_of_its_workers(tmp_path):
    """`test_files.py` puts the same file to Ray's autoscaler, without machines."""
    laptop = Laptop(tmp_path, "lab.yaml")
    head, *workers = hosts = ["10.78.0.2", "10.78.0.3", "10.78.0.4"]
    homes = laptop.start_hosts(*hosts)
    path = laptop.checkout / laptop.cluster_file
    config = yaml.safe_load(path.read_text())
    config["provider"] |= {"head_ip": head, "worker_ips": workers}
    config["provider"]["environment"]["NCCL_DEBUG_FILE"] = "it's $here"
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(laptop.key)}
    config["setup_commands"] = [f"ln -sfn {sys.prefix} ~/capsweep-cluster/.venv"]  # no network
    path.write_text(yaml.safe_dump(config))
    (laptop.checkout / "census.py").write_text(CENSUS)

    laptop.ray("up", "-y")
    said = laptop.ray("submit", "census.py")
    assert all(f"joined: {host} =lan it's $here" in said for host in hosts), said
    assert all((home / "capsweep-cluster" / "pyproject.toml").exists() for home in homes)

    (laptop.checkout / "three.yaml").write_text(CAPSULES + "seeds: 1")
    whole_machines = ["resources.workers=3", f"resources.cpus_per_worker={os.cpu_count()}"]
    assert "test_error" in laptop.ray("submit", "capsweep/run.py", "three.yaml", *whole_machines)
    assert raylets() == 3
    laptop.ray("down", "-y")
    (run,) = records(homes[0] / "capsweep-cluster" / "results" / "three")
    assert (run.status, run.environment["workers"]) == ("done", "3")
    wait_for(lambda: not raylets())
