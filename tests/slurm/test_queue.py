"""Submitting to a real Slurm whose nodes take no jobs, and reading real allocations."""

import json
import os
import shlex
import sys
from functools import partial

import pytest
import slurm_cluster
from helpers import LINEAR, command, wait_for
from slurm_cluster import shell

pytestmark = [pytest.mark.slow, pytest.mark.isolated(*slurm_cluster.PROGRAMS)]

SHOW = """
import os
from capsweep.executors.ray.allocation import given
others = [(node.name, node.cpus, node.gpus) for node in given.other_nodes()]
if not given.is_a_spare_copy():
    print((given.cpus_here(), given.may_use_gpus(), others))
"""


def test_jobs_are_refused_queued_once_stopped_and_remembered(tmp_path, study_file, capsys):
    os.environ["XDG_STATE_HOME"] = str(tmp_path / "state")
    slurm_cluster.start("MaxJobCount=4")  # which admits three
    shell("scontrol update NodeName=a,b State=DRAIN Reason=test")
    out = tmp_path / "it's 100%j $HOME"
    submit = partial(command, capsys, "submit", study_file(LINEAR), "--slurm", "--out", out)

    def refused(*arguments):
        return submit(*arguments, status=2, stream="err")

    def listed():
        jobs = json.loads(command(capsys, "jobs", "--json"))
        return [(job["id"], job["study"], job["state"]) for job in jobs]

    assert "no partition mian. Did you mean main?" in refused("--partition=mian")
    assert "the partition main allows 04:00:00" in refused("--time=1-00")
    assert "gives a job at most 2" in refused("--nodes=3")
    assert "they have at most 2 CPUs and 2 GPUs" in refused("--gpus=3")
    assert "a run needs 2 CPUs" in refused("resources.workers=2", "--cpus=1")
    assert "a run needs 1 GPU" in refused("resources.gpus_per_worker=1", "--gpus=0")
    assert "Did you mean" in refused("train.epoch=3")
    script = submit("--print", "resources.gpus_per_worker=auto")
    assert "#SBATCH --gres=gpu:1\n#SBATCH --mem=8192M\n" in script
    assert shell("squeue --noheader") == ""

    first = submit("--time=90").strip()
    assert submit("--time=90").strip() == first
    assert f"capsweep stop {first}" in refused("seeds=4")
    second = submit("name=other").strip()
    assert listed() == [(first, "study", "queued"), (second, "other", "queued")]
    assert shell("squeue --noheader --sort=i --format=%l/%C") == "1:30:00/2\n4:00:00/2"

    (tmp_path / "printed").write_text(script)
    by_hand = shell(f"sbatch --parsable {tmp_path}/printed")
    assert "queue is full" in refused("name=third")
    assert "100%%j $HOME/.slurm/" in shell(f"squeue --jobs={by_hand} --Format=StdOut:300")

    command(capsys, "stop", first)
    expected = [(first, "study", "stopped"), (second, "other", "queued")]
    assert listed() == expected
    shell("scontrol shutdown slurmctld")
    wait_for(lambda: not shell("pidof slurmctld; true"))
    shell("slurmctld -c")  # which forgets all jobs
    wait_for(lambda: "UP" in shell("scontrol ping; true"))
    assert listed()[0] == expected[0]
    assert "submitted no slurm-99" in command(capsys, "logs", "slurm-99", status=2, stream="err")


def test_a_process_knows_what_each_kind_of_allocation_gives_it(tmp_path):
    slurm_cluster.start()
    (tmp_path / "capsweep").write_text(f"#!{sys.executable} -P\n{SHOW}")
    (tmp_path / "capsweep").chmod(0o755)
    program = shlex.quote(str(tmp_path / "capsweep"))

    def shown(line):
        return shell(f"{line} {program}").splitlines()

    assert shown("") == ["(None, True, [])"]
    assert shown("srun -c1") == ["(1, False, [])"]
    assert shown("srun -N2 -c2 --gres=gpu:1") == ["(2, True, [('b', 2, 1)])"]
    assert shown("srun -N1 -n2 env") == ["(1, False, [])"] * 2  # each might run its own study
    assert shown("salloc -Q -N2 -n3") == ["(None, False, [('a', 2, 0), ('b', 1, 0)])"]
    assert shown("salloc -Q -N2 -c2 srun -N1 -n1 -c1 --exact") == ["(1, False, [])"]
    shell(f"sbatch -N2 -c1 --gpus=3 --output={tmp_path}/log --wrap={program}")
    wait_for(lambda: not shell("squeue --noheader"))
    assert (tmp_path / "log").read_text() in [f"(1, True, [('b', 1, {n})])\n" for n in (1, 2)]
