"""A real Slurm with two nodes, for `isolated` tests, with whose namespaces it ends.

Each node has its own network and address, two CPUs and two files that pass for GPUs.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "nsenter")
ADDRESSES = {"a": "10.77.0.1", "b": "10.77.0.2"}

_SETTINGS = """\
ClusterName=tests
SlurmctldHost=localhost({a})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/controller
SlurmctldPidFile={folder}/controller.pid
SlurmctldLogFile={folder}/controller.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=a NodeHostname=localhost NodeAddr={a} Port=17001 CPUs=2 RealMemory=16000 Gres=gpu:2
NodeName=b NodeHostname=localhost NodeAddr={b} Port=17002 CPUs=2 RealMemory=16000 Gres=gpu:2
PartitionName=main Nodes=a,b Default=YES MaxTime=4:00:00
PartitionName=spare Nodes=a,b PreemptMode=CANCEL
PartitionName=urgent Nodes=a,b PriorityTier=2
"""


def shell(line):
    return subprocess.run(
        line, shell=True, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def start(*settings):
    """Sets `SLURM_CONF`, and returns the folder of Slurm's files."""
    folder = Path(tempfile.mkdtemp(dir="/tmp/ray"))  # that folder is the namespace's own
    folder.chmod(0o755)
    for name in ("controller", *ADDRESSES):
        (folder / name).mkdir()
    text = _SETTINGS.format(folder=folder, **ADDRESSES)
    (folder / "slurm.conf").write_text("\n".join([text, *settings, ""]))
    for number in range(2):
        shell(f"mknod {folder}/gpu{number} c 1 3")
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

    on_b = _second_network(folder)
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o400)
    files = "--key-file=key --pid-file=munge.pid --log-file=munge.log --seed-file=seed"
    files = files.replace("=", f"={folder}/")
    shell(f"munged --force --socket={folder}/munge.socket {files}")
    shell(f"slurmctld && slurmd -N a && {on_b} slurmd -N b")
    deadline = time.monotonic() + 120
    while shell("sinfo --noheader --partition=main --states=idle --format=%D") != "2":
        assert time.monotonic() < deadline, (folder / "controller.log").read_text()
        time.sleep(0.2)
    return folder


def _second_network(folder):
    """Returns the prefix of a command that is to run in it."""
    network = folder / "network"
    network.touch()
    on_b = f"nsenter --net={network}"
    shell(f"unshare --net={network} ip link set lo up")
    shell(f"ip link add eth0 type veth peer name eth1 netns {network}")
    shell(f"ip address add {ADDRESSES['a']}/24 dev eth0 && ip link set eth0 up")
    shell(f"{on_b} ip address add {ADDRESSES['b']}/24 dev eth1 && {on_b} ip link set eth1 up")
    return on_b
