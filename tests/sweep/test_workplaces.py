"""Studies where people run them, with models that harm their process."""

import contextlib
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    cli,
    environment,
    numbers,
    records,
    start,
    wait_for,
)

import capsweep
from capsweep import heartbeat
from capsweep.executors.machine import local_cpus
from capsweep.sweep import scheduler

FAULTY = """\
data: {name: digits, size: 8, shift: 0, train_size: 64, val_size: 40}
model: {name: "faulty_models:faulty"}
train: {epochs: 2, batch_size: 32}
seeds: 1
"""


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "builds.txt").touch()


def builds():
    return [tuple(line.split()) for line in Path("builds.txt").read_text().splitlines()]


def outcomes(folder):
    return {(r.variant, r.stage, r.config.model["fault"]): r for r in records(folder)}


def processes_of(folder):
    """Ray's processes inherit the command's current folder, whoever their parent is now."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.cwd() == str(folder):
                found.append(process)
    return found


def assert_it_went_on_after_a_hang(folder, said, like):
    assert "hangs lost its worker and will go on: it hung, with no progress for 1.0 s" in said
    assert "in hang\n" in (folder / "ray.log").read_text()
    by_row = {run.variant: numbers(folder)[run.id] for run in records(folder)}
    assert by_row["hangs"] == by_row[like]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_batch_job_with_a_useless_gpu_and_harmful_models(study_file, out, tmp_path):
    """It has a long TMPDIR and one CPU, so all runs share a process until one poisons it."""
    scratch = tmp_path / ("scratch" * 15)
    scratch.mkdir()
    path = study_file(
        f"{FAULTY}variants:\n  first: {{}}\n  exits: {{model.fault: exit}}\n"
        "  cuda: {model.fault: cuda}\n  after: {train.lr: 0.02}\n"
        "  hangs: {model.fault: hang_once}\n"
    )
    variables = environment(
        TMPDIR=str(scratch), RAY_OVERRIDE_RESOURCES='{"GPU": 1}', CUDA_VISIBLE_DEVICES="0"
    )
    if capsweep.executors.machine.local_gpus():
        del variables["RAY_OVERRIDE_RESOURCES"]
        variables["CUDA_VISIBLE_DEVICES"] = ""
    one_cpu = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    done = cli("run", path, "--out", out, status=1, env=variables, prefix=one_cpu)

    assert processes_of(tmp_path) == []
    assert list(scratch.glob("ray/session_2*/logs"))
    said = done.stderr.count("Training on CPUs, because torch cannot use the GPU of this machine")
    assert said == ("RAY_OVERRIDE_RESOURCES" in variables)
    assert "exits: 1 of 1 seeds failed (the model called sys.exit(3))" in done.stdout
    assert "cuda: 1 of 1 seeds failed (AcceleratorError: CUDA error: an illegal" in done.stdout
    runs = {run.variant: run for run in records(out / "study")}
    assert runs["first"].status == runs["after"].status == "done"
    assert runs["after"].environment.items() >= {"device": "cpu", "fast_paths": "none"}.items()
    faults, processes = zip(*builds(), strict=True)
    assert faults == ("healthy", "exit", "cuda", "healthy", "hang_once", "hang_once")
    assert processes[0] == processes[1] == processes[2] != processes[3]
    assert_it_went_on_after_a_hang(out / "study", done.stderr, like="first")
    assert_mlflow_matches(out, "study")


@pytest.mark.long
@pytest.mark.skipif(local_cpus() < 2, reason="needs two cores")
def test_a_hung_run_of_two_workers_goes_on_from_its_checkpoint(study_file, out):
    path = study_file(
        f"{FAULTY}resources: {{workers: 2, parallel_runs: 1, gpus_per_worker: 0}}\n"
        "variants:\n  hangs: {model.fault: hang_once}\n  healthy: {}\n"
    )
    said = cli("run", path, "--out", out).stderr
    assert_it_went_on_after_a_hang(out / "study", said, like="healthy")
    assert_mlflow_matches(out, "study")


@pytest.mark.long
@pytest.mark.skipif(local_cpus() < 2, reason="needs two cores")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_that_hangs_before_its_first_step_fails_after_three_tries(
    study_file, out, tmp_path, workers
):
    path = study_file(
        f"{FAULTY}resources: {{workers: {workers}, parallel_runs: 1, gpus_per_worker: 0}}\n"
        "variants:\n  hangs: {model.fault: hang_at_start}\n  healthy: {}\n"
    )
    done = cli("run", path, "--out", out, status=1)
    assert "hangs: 1 of 1 seeds failed (its worker died 3 times: it hung, with no" in done.stdout
    assert [run.status for run in records(out / "study")] == ["failed", "done"]
    assert processes_of(tmp_path) == []


@pytest.mark.long
@pytest.mark.skipif(local_cpus() < 2, reason="needs two cores")
def test_several_workers_outlive_a_cuda_error_and_name_an_abort(study_file, out, tmp_path):
    path = study_file(
        f"{FAULTY}resources: {{workers: 2, gpus_per_worker: 0, parallel_runs: 1}}\nvariants:\n"
        "  cuda: {model.fault: cuda}\n  aborts: {model.fault: abort}\n"
    )
    done = cli("run", path, "--out", out, status=1)
    assert "cuda: 1 of 1 seeds failed (AcceleratorError: CUDA error" in done.stdout
    assert "worker 1 aborted: Process group watchdog thread terminated" in done.stderr
    assert "NCCL error: remote process (NCCL_DEBUG" in done.stderr
    assert outcomes(out / "study")["aborts", "final", "abort"].status == "done"
    assert processes_of(tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_a_command_stopped_while_workers_start(study_file, out, tmp_path, stop):
    driver = start("run", study_file(LINEAR), "--out", out)

    def a_worker_starts():
        with contextlib.suppress(psutil.Error):
            return any(
                "default_worker" in p.cmdline()[1]
                for p in processes_of(tmp_path)
                if len(p.cmdline()) > 1
            )

    wait_for(a_worker_starts)
    driver.send_signal(stop)
    said = driver.communicate(timeout=120)[0]
    if stop == signal.SIGTERM:
        assert driver.returncode == 130 and "Interrupted" in said, said
    else:
        wait_for(lambda: not processes_of(tmp_path), seconds=10)
    assert processes_of(tmp_path) == []


@pytest.mark.slow
def test_debug_ends_a_hung_run_and_survives_an_exit(study_file, out, monkeypatch):
    monkeypatch.setattr(heartbeat, "CHECK_SECONDS", 0.05)
    path = study_file(
        f"{FAULTY}variants:\n  hangs: {{model.fault: wait}}\n"
        "  exits: {model.fault: exit}\n  healthy: {}\n"
    )
    handler = signal.getsignal(signal.SIGURG)
    capsweep.run(path, out, debug=True)
    runs = {run.variant: (run.status, run.cause) for run in records(out / "study")}
    assert runs["hangs"][0] == "failed" and "3 times: it hung" in runs["hangs"][1]
    assert [fault for fault, _ in builds()].count("wait") == 3
    assert runs["exits"] == ("failed", "the model called sys.exit(3)")
    assert runs["healthy"] == ("done", "")
    assert signal.getsignal(signal.SIGURG) == handler


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "cause"),
    [("curves", "paused by the search at epoch 0"), ("tpe", "search.max_hours had passed")],
)
def test_a_trial_that_hangs_after_max_hours_is_not_tried_again(
    study_file, out, monkeypatch, sampler, cause
):
    monkeypatch.setattr(heartbeat, "CHECK_SECONDS", 0.05)
    clock = SimpleNamespace(monotonic=lambda: 7200 if Path("hung").exists() else 0)
    monkeypatch.setattr(scheduler, "time", clock)
    search = "{finalists: 1, max_hours: 1, trials: 1, space: {model.fault: [fine]}}"
    path = study_file(f"{FAULTY}search: {search}\nsearch.sampler: {sampler}")
    capsweep.run(path, out, debug=True)
    wider = ["search.trials=2", "search.space.model.fault=fine,wait"]
    capsweep.run(path, out, overrides=wider, debug=True)
    hung = outcomes(out / "study")["study", "search", "wait"]
    assert (hung.status, hung.cause) == ("pruned", cause)
    assert [fault for fault, _ in builds()].count("wait") == 1


@pytest.mark.slow
def test_debug_stops_after_a_cuda_error_and_blames_no_other_run(study_file, out, monkeypatch):
    monkeypatch.setattr("faulty_models.Faulty.poisoned", False)
    path = study_file(f"{FAULTY}variants:\n  cuda: {{model.fault: cuda}}\n  healthy: {{}}\n")
    with pytest.raises(capsweep.InputError, match="Without --debug, the study goes on"):
        capsweep.run(path, out, debug=True)
    assert [(run.variant, run.status) for run in records(out / "study")] == [("cuda", "failed")]
