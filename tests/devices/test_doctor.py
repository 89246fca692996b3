import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from helpers import BIN, cli, command, environment, free_port

from capsweep.devices import usable
from capsweep.devices.processes import Child, ChildError
from capsweep.devices.self_test import PathVerdict
from capsweep.doctor import node, report
from capsweep.doctor.checks import disk
from capsweep.doctor.forking import Fork

WITHOUT_THE_SWEEP = """
import sys
from capsweep.bench.steps import Workload
from capsweep.bench import suite, text
from capsweep.cli import main
suite.PARTS = ("step", "orchestration", "targets")
figures = suite.run_benchmarks("cpu", 2, (), Workload((4, 2, 2, 2), batch=4, size=17))
print(text.format_benchmarks(figures), file=sys.stderr)
main(["doctor", "--json"])
"""
NO_NEW_PYTHON = "import sys; sys.executable = '/nonexistent'"


@pytest.mark.slow
def test_the_doctor_and_the_benchmark_need_no_ray_mlflow_or_optuna(tmp_path):
    blocked, work = tmp_path / "blocked", tmp_path / "work"
    for folder in (blocked, work):
        folder.mkdir()
    for name in ("ray", "mlflow", "optuna"):
        (blocked / f"{name}.py").write_text(f"raise ModuleNotFoundError('no {name}')")
    variables = environment(CUDA_VISIBLE_DEVICES="")
    variables["PYTHONPATH"] = os.pathsep.join([str(blocked), variables["PYTHONPATH"]])
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_SWEEP],
        env=variables,
        cwd=work,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "against literal" in done.stderr and "Left out orchestration" in done.stderr
    found = json.loads(done.stdout)
    (machine,) = found["nodes"]
    assert machine["trains_on"] == "cpu" and machine["versions"]["torch"] in torch.__version__
    checks = {check["name"]: check for check in [*machine["checks"], *found["checks"]]}
    assert {checks[name]["status"] for name in ("plain step", "all-reduce", "data")} == {"ok"}
    assert report.format_report(found).endswith("A study would run.\n") and not list(work.iterdir())


def test_a_cluster_that_does_not_answer_gives_status_1_and_the_cause(capsys):
    said = command(capsys, "doctor", "--address", f"127.0.0.1:{free_port()}", status=1)
    assert "cannot join the Ray cluster" in said and "would not run. Fix: cluster." in said


@pytest.mark.parametrize(("free", "status"), [(1e10, "ok"), (1e9, "warning"), (1e6, "failed")])
def test_a_full_disk_is_reported(tmp_path, monkeypatch, free, status):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert disk(tmp_path / "new" / "results", "the fix")[0] == status


def test_each_fast_path_has_a_line_with_its_verdict_and_time(monkeypatch):
    verdicts = {("cuda_graph",): PathVerdict(None, 0.004, 0.028), ("tf32",): PathVerdict("crashed")}
    monkeypatch.setattr(node, "self_test", lambda case, paths, group: verdicts[paths])
    monkeypatch.setattr(node, "unsuited", lambda *_: {"triton": "is not installed"})
    paths, lines = node.fast_paths(torch.device("cpu"))
    assert paths == ["cuda_graph"]
    assert [(line["name"], line["status"], line["detail"]) for line in lines] == [
        ("cuda_graph", "ok", "agrees; 4.0 ms a step, 7.0× as fast"),
        ("tf32", "warning", "it crashed"),
        ("triton", "ok", "it is not installed"),
    ]


@pytest.mark.long
@pytest.mark.isolated
def test_every_node_of_a_cluster_is_checked(tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # no asking which cloud
    variables = environment(HOME=str(tmp_path), RAY_AUTH_TOKEN="a-token", CUDA_VISIBLE_DEVICES="0")
    start = [BIN / "ray", "start", "--node-ip-address=127.0.0.1", "--num-cpus=1"]
    head = ["--head", "--disable-usage-stats", "--include-dashboard=false"]
    for more in (head, ["--address=127.0.0.1:6379", "--num-gpus=1"]):
        subprocess.run([*start, *more], env=variables, check=True)
    done = cli("doctor", "--address", "127.0.0.1:6379", "--json", cwd=tmp_path, env=variables)
    found = json.loads(done.stdout)
    devices = []
    for machine in found["nodes"]:
        devices += [check for check in machine["checks"] if check["name"] == "device"]
    assert len(devices) == 2
    if not torch.cuda.is_available():
        assert any(check["detail"].startswith("runs use the CPU, because") for check in devices)
    assert all(check["status"] == "ok" for check in found["checks"]), found["checks"]
    assert "all-reduce" in [check["name"] for check in found["checks"]]


@pytest.mark.slow
def test_the_command_imports_torch_once_for_all_its_checks(tmp_path):
    """Without a GPU, each check's process is a copy of the command's."""
    if sys.platform != "linux" or usable.driver():
        pytest.skip("only Linux without a GPU's driver forks")
    (tmp_path / "sitecustomize.py").write_text(NO_NEW_PYTHON)
    variables = environment()
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), variables["PYTHONPATH"]])
    done = cli("doctor", "--json", cwd=tmp_path, env=variables)
    checks = {check["name"]: check for check in json.loads(done.stdout)["nodes"][0]["checks"]}
    assert checks["plain step"]["status"] == checks["all-reduce"]["status"] == "ok"


def crash(orders):
    yield os.environ["GIVEN"] + next(orders)
    print("last words", file=sys.__stderr__, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_forked_check_that_crashes_is_reported(monkeypatch):
    monkeypatch.setattr("pkgutil.resolve_name", lambda name: crash)
    with Child(crash, {"GIVEN": "a"}, Fork) as child:
        child.send("b")
        assert child.answer(60) == "ab"
        with pytest.raises(ChildError, match=r"crashed \(Killed.*; last words\)"):
            child.answer(60)
