"""Studies that run at once: the division on paper, and then two plain runs."""

import json
import os
import signal
from dataclasses import replace

import pytest
from helpers import cli, command, numbers, start, wait_for
from hypothesis import given
from hypothesis import strategies as st
from service_lab import claims, project, wait_for_an_epoch

from capsweep.executors.sharing import board
from capsweep.executors.sharing.board import Board, MachineStore
from capsweep.executors.sharing.division import Claim, divide
from capsweep.executors.sharing.share import Share


def claim(place, wanted, ray="one", **needs):
    return Claim(str(place), ray, needs, wanted, held=0, place=place)


@pytest.mark.parametrize(
    ("line", "shares"),
    [
        ([claim(0, 99, CPU=1), claim(1, 99, CPU=1)], [4, 4]),
        ([claim(0, 99, CPU=1), claim(1, 2, CPU=1)], [6, 2]),
        ([claim(0, 99, CPU=1), claim(1, 99, CPU=4)], [4, 1]),
        ([claim(0, 99, CPU=1), claim(1, 99, CPU=8)], [8, 0]),
        ([claim(0, 99, CPU=8), claim(1, 99, CPU=1)], [1, 0]),
        ([claim(0, 99, CPU=1, GPU=1), claim(1, 99, CPU=1, GPU=1 / 3)], [1, 3]),
        ([claim(0, 99, CPU=1, GPU=1), claim(1, 99, CPU=1)], [2, 6]),
        ([claim(0, 1, CPU=1, GPU=1), claim(1, 1, "other", CPU=1, GPU=1)], [1, 0]),
    ],
)
def test_eight_cpus_and_two_gpus_are_divided(line, shares):
    assert list(divide({"CPU": 8, "GPU": 2}, line).values()) == shares


class Paper:
    """A store of claims in a dict."""

    def __init__(self, texts, name):
        self.texts = texts
        self.name = name

    def put(self, text):
        self.texts[self.name] = text

    def others(self):
        return [text for name, text in self.texts.items() if name != self.name]


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 9)), min_size=2, max_size=5))
def test_no_study_starves_and_none_takes_what_another_holds(studies):
    """They never finish, and an epoch takes a minute."""
    texts = {}
    now = 0
    names = range(len(studies))
    shares = [Share(Board(Paper(texts, n)), str(n), "ray", lambda: now) for n in names]
    held = [0 for _ in names]
    last_trained = [0 for _ in names]
    for now in range(0, 4 * 3600, 60):
        for n, (workers, wanted) in enumerate(studies):
            wanted = min(wanted, 4 // workers)
            shares[n].update({"CPU": 4}, {"CPU": workers}, wanted, held[n])
            held[n] = min(wanted, shares[n].room)
            shares[n].update({"CPU": 4}, {"CPU": workers}, wanted, held[n])
            if held[n]:
                shares[n].note_progress()
                last_trained[n] = now
            assert sum(runs * study[0] for runs, study in zip(held, studies, strict=True)) <= 4
            assert now - last_trained[n] <= 15 * 60 * len(studies)


def test_a_share_that_ray_cannot_place_becomes_a_turn_alone():
    texts = {}
    now = 0
    small, large = (Share(Board(Paper(texts, n)), n, "ray", lambda: now) for n in "ab")
    for now in range(0, 300, 30):  # noqa: B007
        small.update({"CPU": 8}, {"CPU": 1}, 8, min(small.room, 5))
        small.note_progress()
        large.update({"CPU": 8}, {"CPU": 3}, 1, 1)
    assert (small.allowed, large.allowed) == (0, 1)


def test_claims_of_the_dead_the_suspended_and_the_unreadable_do_not_count(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    alive = claim(0, 1, CPU=1)
    Board(MachineStore("alive")).post(alive)
    MachineStore("unreadable").put(json.dumps({"time": 1e12, "claim": {"later": 1}}))
    with monkeypatch.context() as patch:
        patch.setattr(board.time, "time", lambda: 0)
        Board(MachineStore("suspended")).post(replace(alive, id="suspended"))
    with monkeypatch.context() as patch:
        patch.setattr(board.os, "getpid", lambda: 2**22 + 1)
        Board(MachineStore("dead")).post(replace(alive, id="dead"))
    assert Board(MachineStore("reader")).others() == [alive]


@pytest.mark.long
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_two_plain_runs_share_the_machine_and_one_is_stopped(tmp_path, out, monkeypatch, capsys):
    monkeypatch.chdir(project(tmp_path / "project"))
    slow = tmp_path / "slow"
    slow.touch()
    words = ["run", "study.yaml", "--out", out, f"model.slowed_by={slow}", "train.epochs=300"]
    all_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cpus)[:2])
    runs = []
    try:
        runs.append(start(*words, "name=first"))
        wait_for(lambda: len(list(out.glob("first/state/checkpoints/*.safetensors"))) == 2, 400)
        assert [one["held"] for one in claims()] == [2]
        runs.append(start(*words, "name=second", "train.lr=0.01"))
        wait_for_an_epoch(out / "second")
        wait_for(lambda: [one["held"] for one in claims()] == [1, 1])
        wait_for(lambda: "Time left: about" in command(capsys, "status", out / "first"))

        assert "is stopped" in cli("stop", out / "first").stderr
        assert runs[0].wait(120) == 130
        wait_for(lambda: [one["held"] for one in claims()] == [2])
        lines = command(capsys, "status", out).splitlines()[2:]
        assert [line.split()[:2] for line in lines] == [["first", "stopped"], ["second", "running"]]
        slow.unlink()
        assert runs[1].wait(400) == 0 and not claims()
        assert [status for status, *_ in numbers(out / "second").values()] == ["done"] * 2
    finally:
        os.sched_setaffinity(0, all_cpus)
        for run in runs:
            run.send_signal(signal.SIGINT)
            print(run.communicate()[0])
