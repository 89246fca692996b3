"""Telling a slow run from a hung one. Whole studies that hang are in `test_workplaces.py`."""

import bdb
import itertools
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import own_models
import psutil
import pytest
from helpers import LINEAR, records, wait_for

import capsweep
from capsweep import heartbeat

SUSPENDED_THEN_HUNG = """
import os, signal, time
from capsweep import heartbeat
from capsweep.executors.watchdog import watched

with watched():
    heartbeat.allow(3)
    os.kill(os.getpid(), signal.SIGSTOP)
    print("resumed", flush=True)
    heartbeat.allow(1)
    time.sleep(600)
"""


@pytest.fixture
def heart():
    with heartbeat.expected() as heart:
        yield heart


def limits_during(pace, heart, steps):
    """The limit in force at each step of a block, and the one after it."""
    limits = []
    with pace.training():
        for _ in range(steps):
            limits.append(heart.allowed_seconds)
            pace.note_step()
    return limits, heart.allowed_seconds


def with_clock(monkeypatch, readings):
    monkeypatch.setattr(heartbeat, "time", SimpleNamespace(monotonic=lambda: next(readings)))


def test_the_short_limit_holds_only_between_steps_of_a_run_that_is_under_way(heart, monkeypatch):
    with_clock(monkeypatch, itertools.count(step=0.01))
    assert limits_during(heartbeat.Pace(on_gpu=True), heart, 102) == (
        [3600] * 100 + [600] * 2,
        3600,
    )
    short_epochs = heartbeat.Pace(on_gpu=True)
    assert limits_during(short_epochs, heart, 2) == ([3600] * 2, 3600)
    assert limits_during(short_epochs, heart, 2) == ([600] * 2, 3600)


def test_a_cpu_waits_less_but_longer_on_each_retry_and_after_a_stall(heart, monkeypatch):
    with_clock(monkeypatch, itertools.count(step=0.01))
    for retries, limit in enumerate((30, 60, 120)):
        pace = heartbeat.Pace(on_gpu=False, retries=retries)
        assert limits_during(pace, heart, 5)[0] == [3600] * 3 + [limit] * 2
    with_clock(monkeypatch, itertools.accumulate([0, 90, *[0.01] * 9]))
    assert limits_during(heartbeat.Pace(on_gpu=False), heart, 9)[0][-1] == 450


def test_slow_steps_raise_the_limits_and_one_night_asleep_does_not(heart, monkeypatch):
    with_clock(monkeypatch, itertools.accumulate([0, 120, 120, 120, 40_000, 120]))
    limits, afterwards = limits_during(heartbeat.Pace(on_gpu=True), heart, 5)
    assert limits[1:] == [12_000] * 4 and afterwards == 12_000


def test_silence_is_counted_in_looks_and_only_while_work_is_expected(heart):
    def is_too_long_after(looks):
        for _ in range(looks):
            silence.check()
        return silence.is_too_long

    heartbeat.allow(3)
    silence = heartbeat.Silence(heart)
    assert not is_too_long_after(2)
    heartbeat.beat()
    assert not is_too_long_after(3)
    assert is_too_long_after(1)
    heart.is_watched = False
    assert not is_too_long_after(100)


@pytest.mark.slow
def test_validation_scoring_and_attacks_beat_at_every_pass(study_file, out, heart, monkeypatch):
    passes, forward = Counter(), own_models.Linear.forward

    def counted(net, images):
        if heart.is_watched:
            passes[heart.beats] += 1
        return forward(net, images)

    monkeypatch.setattr("own_models.Linear.forward", counted)
    heart.is_watched = False
    attacked = "data.tests.hard: {attack: pgd, epsilon: 0.1, steps: 5}"
    capsweep.run(study_file(f"{LINEAR}seeds: 1\n{attacked}"), out, debug=True)
    (run,) = records(out / "study")
    assert "hard_error" in run.scores
    assert len(passes) > 50 and max(passes.values()) <= 2


@pytest.mark.slow
def test_the_watchdog_spares_a_suspended_worker_and_ends_a_hung_one():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    worker = subprocess.Popen([sys.executable, "-c", SUSPENDED_THEN_HUNG], **pipes)
    try:
        wait_for(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(5)
        os.kill(worker.pid, signal.SIGCONT)
        printed, errors = worker.communicate(timeout=120)  # which waits for the watchdog's end too
    finally:
        worker.kill()
    assert (printed, worker.returncode) == ("resumed\n", -signal.SIGKILL)
    assert 'File "<string>", line 11' in errors
    assert errors.endswith("it hung, with no progress for 1.0 s\n")


@pytest.mark.slow
def test_debug_waits_at_a_breakpoint(study_file, out, monkeypatch, capsys):
    stops, forward = [], own_models.Linear.forward

    class Thinker(bdb.Bdb):
        def user_line(self, frame):
            heartbeat.allow(0.02)
            time.sleep(0.3)
            heartbeat.allow(3600)
            stops.append(frame.f_code.co_name)
            self.set_continue()

    def with_a_breakpoint(net, images):
        if net.training and net.evaluated and not stops:
            Thinker().set_trace()
        return forward(net, images)

    monkeypatch.setattr("own_models.Linear.forward", with_a_breakpoint)
    monkeypatch.setattr(heartbeat, "CHECK_SECONDS", 0.01)
    capsweep.run(study_file(f"{LINEAR}seeds: 1"), out, debug=True)
    assert stops == ["with_a_breakpoint"] and "hung" not in capsys.readouterr().err
    assert [run.status for run in records(out / "study")] == ["done"]
