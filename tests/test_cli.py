import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from helpers import CAPSWEEP, LINEAR, cli, environment, free_port

import capsweep
from capsweep.bench import steps, suite, tables
from capsweep.bench.steps import Workload
from capsweep.bench.text import format_benchmarks
from capsweep.cli import main
from capsweep.models.votes import FactoredVotes, FormedVotes, Votes

HEAVY = re.compile(r"\| +(torch|ray|mlflow|optuna|pandas|sklearn|numpy)$", re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--help"], 0, "seed-averaged table"),
        (["list"], 0, "mnist-search"),
        (["list"], 0, "Studies of the paper, at full size\n  paper"),
        (["run", "train.epoch=3"], 2, "Did you mean train.epochs?"),
        (["run", "quickstart", "data.size=8"], 2, "too small"),
        (["run", "resources.cpus_per_worker=9999"], 2, "needs 9999 CPUs"),
        (["run", "data.size=8", "digits-concentration"], 2, "too small"),
        (["run", "--seeds", "5"], 2, "write seeds=5"),
        (["run", "photos.zip"], 2, "photos.zip does not exist"),
        (["predict", "a.jpg", "b.safetensors"], 2, "the model comes first"),
        (["run", "missing.yaml"], 2, "neither a file nor a shipped study"),
        (["run", "--storage", "bucket"], 2, "s3://bucket/prefix"),
        (["run", "--address", "ray://127.0.0.1:10001"], 2, "capsweep submit"),
        (["run", "--address", f"127.0.0.1:{free_port()}"], 2, "cannot join"),
        (["run", "data={path: , name: }"], 2, "data.path: it is empty"),
        (["data", "mnsit"], 2, "Did you mean mnist?"),
        (["predict", "model", "picture.png"], 2, "does not exist"),
        (["eval", "."], 2, "not a study's folder"),
        (["table", "results", "basline=cnn"], 2, "Did you mean baseline?"),
        (["report", "results", "digits=many"], 2, "table.digits is 'many'"),
        (["status", "."], 2, "not a study's folder"),
    ],
)
def test_help_and_bad_input_load_no_heavy_library_and_write_nothing(
    tmp_path, arguments, status, said
):
    done = cli(
        *arguments, status=status, cwd=tmp_path, env=environment(PYTHONPROFILEIMPORTTIME="1")
    )
    assert said in (done.stderr if status else done.stdout)
    assert "| capsweep" in done.stderr and not HEAVY.search(done.stderr)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_gpu_that_the_machine_lacks_is_refused(tmp_path):
    hidden = environment(CUDA_VISIBLE_DEVICES="")
    done = cli("run", "resources.gpus_per_worker=0.5", status=2, cwd=tmp_path, env=hidden)
    assert "needs 0.5 GPU" in done.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_live_view(study_file, out):
    ours, theirs = pty.openpty()
    path = study_file(LINEAR + "variants: {'[bold]x': {model.pause: 0.25}}\nseeds: 3")
    process = subprocess.Popen(
        [CAPSWEEP, "run", path, "resources.parallel_runs=1", "--out", out],
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env=environment(TERM="xterm", COLUMNS="150"),
    )
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert b"\x1b[2K" in shown
    assert re.search(rb"\d done, \d running, \d left; .*about .* to go", shown)
    assert re.search(rb"\[bold\]x seed \d: epoch \d of 4", shown)


@pytest.mark.slow
def test_a_dry_run_counts_what_is_left_and_writes_nothing(study_file, out, capsys):
    path = study_file(LINEAR + "search: {trials: 5, space: {model.hidden: {low: 2, high: 99}}}")

    def dry_run(*more):
        with pytest.raises(SystemExit, match="0"):
            main(["run", str(path), "--dry-run", "--out", str(out), *more])
        return capsys.readouterr().out

    assert re.search(
        r"Search budget: 5 whole runs.*\nRuns: 8, .*\nTime: about .*\nGPU-hours: 0\n", dry_run()
    )
    assert "Runs: 14," in dry_run("search.sampler=tpe") and not (out / "study").exists()
    capsweep.run(path, out, debug=True)
    assert "Runs: 0," in dry_run() and "Runs: 0," in dry_run("name=copy")
    assert "Runs: 2," in dry_run("seeds=5")


@pytest.mark.slow
def test_the_benchmark_times_the_forms_that_it_names(monkeypatch):
    """On a clock that charges a layer by its kind of votes."""
    prices, bill, cast = {FormedVotes: 40, FactoredVotes: 4}, [], Votes.__init__

    def charged(votes, *layer):
        bill.append(prices.get(type(votes), 1))
        cast(votes, *layer)

    def timed(action, device):
        bill.clear()
        action()
        return sum(bill)

    monkeypatch.setattr(Votes, "__init__", charged)
    monkeypatch.setattr(steps, "timed", timed)
    monkeypatch.setattr(steps, "flops_a_second", lambda device: 1)
    metrics = suite.run_benchmarks("cpu", 3, ["step"], Workload((4, 2, 2, 2), batch=4, size=17))
    ours = 1 if shutil.which("cc") else 4
    assert {name: timing["median"] for name, timing in metrics["step_seconds"].items()} == {
        "vote-free": 3 * ours,
        "vote-free, no kernel": 3 * 4,
        "literal": 3 * 40,
    }
    assert metrics["speedup"] == 40 / ours


@pytest.mark.slow
def test_the_benchmark_runs_every_part(monkeypatch):
    monkeypatch.setattr(suite, "local_cpus", lambda: 1)
    monkeypatch.setattr(tables, "_ROUNDS", 1)
    parts = [part for part in suite.PARTS if part not in ("compiled", "features")]
    metrics = suite.run_benchmarks("cpu", 3, parts, Workload((4, 2, 2, 2), batch=4, size=17))
    metrics = json.loads(json.dumps(metrics))
    assert len(metrics["routing_seconds"]) == 7 and len(metrics["packing"]["loads"]) == 1
    rival = metrics["targets"]["em"]
    assert rival["speedup"] == rival["literal"]["median"] / rival["step"]["median"]
    assert metrics["scaling"]["10× the batch"]["votes"] == 10 * 4 * (9 * 9 * 4 + 9 * 4 + 2 * 10)
    assert list(metrics["augmentation_seconds"]) == ["shifts alone", "every kind"]
    assert [table["runs"] for table in metrics["table"]] == [300, 3000, 300, 300]
    assert min(metrics["orchestration"].values()) > 0
    assert f"{metrics['speedup']:.1f}×" in format_benchmarks(metrics)
    with pytest.raises(capsweep.InputError, match="no device tpu"):
        suite.run_benchmarks("tpu", 4)


def test_importing_the_script_does_not_hide_the_function():
    program = "import capsweep, capsweep.run; print(callable(capsweep.run))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
