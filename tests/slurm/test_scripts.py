"""What needs no Slurm: its notations, the printed script, and the decision to requeue."""

import math
import os
import subprocess
from types import SimpleNamespace

import pytest
from helpers import LINEAR, command
from hypothesis import given
from hypothesis import strategies as st

from capsweep import InputError
from capsweep.executors.ray.allocation import commands
from capsweep.executors.ray.allocation.given import counts_by_node
from capsweep.records.folder import StudyFolder
from capsweep.service.slurm import batch, durations
from capsweep.service.slurm.batch_script import script_text


@pytest.fixture
def no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


def test_slurms_notations():
    times = ["90", "1:30", "4:00:00", "2-3", "2-03:04", "1-00:00:05", "UNLIMITED"]
    assert list(map(durations.seconds, times)) == [5400, 90, 14400, 183600, 183840, 86405, math.inf]
    assert counts_by_node("72(x2),36") == [72, 72, 36]
    gres = ["(null)", "gpu:2(IDX:0,3)", "gpu:a100:4(S:0-1),gpu:1g.5gb:7,shard:8"]
    assert list(map(commands.gpus_in, gres)) == [0, 2, 11]


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_a_users_text_stays_text_in_the_script(text):
    script = script_text([], ["/usr/bin/printf", "%s", text])
    assert subprocess.check_output(["/bin/sh", "-c", script]) == os.fsencode(text)


def test_the_script_is_printed_where_there_is_no_slurm(no_slurm, study_file, tmp_path, capsys):
    arguments = ["submit", study_file(LINEAR), "--slurm", "--out", tmp_path]
    size = ["--partition=gpu", "--nodes=2", "--cpus=8", "--gpus=4", "--time=4:00:00"]
    lines = command(capsys, *arguments, *size, "--print").splitlines()
    flags = ["partition=gpu", "nodes=2", "cpus-per-task=8", "gres=gpu:4", "time=4:00:00", "requeue"]
    assert {f"#SBATCH --{flag}" for flag in flags} <= set(lines)
    assert "sbatch is not on the PATH" in command(capsys, *arguments, status=2, stream="err")


@pytest.mark.parametrize(
    ("flag", "error"),
    [
        ("--time=4h", "should be minutes"),
        ("--time=0", "write UNLIMITED"),
        ("--partition=a\n#SBATCH --exclusive", "no partition's name"),
        ("--nodes=0", "--nodes"),
    ],
)
def test_a_bad_option_is_named(no_slurm, study_file, tmp_path, capsys, flag, error):
    arguments = ["submit", study_file(LINEAR), "--slurm", "--print", "--out", tmp_path, flag]
    assert error in command(capsys, *arguments, status=2, stream="err")


@pytest.fixture
def job(monkeypatch, tmp_path):
    """A batch job on paper: `row` is what squeue says of it, and `calls` what scontrol is told."""
    row = {"State": "RUNNING", "Reason": "None", "BatchFlag": "1", "Requeue": "1"}
    row |= {"StartTime": "2027-01-02T10:00:00", "PreemptTime": "N/A"}
    row |= {"TimeLeft": "1:00:00", "TimeLimit": "4:00:00"}
    calls = []
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(commands, "listing", lambda *_: [row])
    monkeypatch.setattr(commands, "call", lambda *words: calls.append(" ".join(words)))

    def interrupt(number=0):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(number))
        batch._Start(StudyFolder(tmp_path / "study"), batch._look()).end_early(KeyboardInterrupt())

    return SimpleNamespace(row=row, calls=calls, interrupt=interrupt)


@pytest.mark.parametrize(
    ("standing", "calls"),
    [
        ({}, []),
        ({"State": "COMPLETING", "TimeLeft": "0:10"}, []),  # cancelled by its user
        ({"PreemptTime": "2027-01-02T09:00:00"}, []),  # in an earlier start
        ({"TimeLeft": "1:59"}, ["scontrol requeue Incomplete 7"]),
        ({"PreemptTime": "2027-01-02T11:00:00"}, ["scontrol requeue Incomplete 7"]),
        ({"State": "COMPLETING", "Reason": "TimeLimit"}, ["scontrol requeue 7"]),
    ],
)
def test_only_the_time_limit_and_preemption_requeue_a_job(job, standing, calls):
    job.row.update(standing)
    job.interrupt()
    assert job.calls == calls


def test_a_job_that_saves_nothing_is_not_requeued_for_ever(job):
    job.row["TimeLeft"] = "0:10"
    job.interrupt(0)
    job.interrupt(1)
    with pytest.raises(InputError, match="no epoch has ended in 3 starts"):
        job.interrupt(2)
    assert len(job.calls) == 2


def test_no_requeue_is_respected(job):
    job.row.update(TimeLeft="0:10", Requeue="0")
    with pytest.raises(InputError, match="may not be requeued"):
        job.interrupt()
    assert not job.calls
