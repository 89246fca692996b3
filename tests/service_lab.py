"""A user's project, and the commands that they type, for the tests of the service."""

import json
import os
import socket
from pathlib import Path

from helpers import cli, wait_for

MODEL = """
import os, time
from pathlib import Path
from torch import nn

class Net(nn.Sequential):
    def forward(self, images):
        if self.training and self.slow and os.path.exists(self.slow):
            time.sleep(1)
        return super().forward(images)

def build(channels, size, classes, slowed_by: str = ""):
    hidden = int((Path(__file__).parent / "hidden.txt").read_text())
    flat = channels * size * size
    net = Net(nn.Flatten(), nn.Linear(flat, hidden), nn.Linear(hidden, classes))
    net.slow = os.path.expandvars(slowed_by)
    return net
"""
STUDY = """\
data: {name: digits, size: 8, shift: 0, train_size: 64, val_size: 40}
model: {name: "mine:build"}
train: {epochs: 3, batch_size: 64}
resources: {gpus_per_worker: 0}
seeds: 2
"""


def project(folder: Path) -> Path:
    folder.mkdir()
    (folder / "mine.py").write_text(MODEL)
    (folder / "hidden.txt").write_text("5")
    (folder / "study.yaml").write_text(STUDY)
    return folder


def submit(*arguments, **options):
    printed = cli("submit", "study.yaml", *arguments, **options).stdout
    assert printed.count("\n") == 1
    return printed.strip()


def states(*arguments, **options):
    jobs = json.loads(cli("jobs", "--json", *arguments, **options).stdout)
    return {job["id"]: job["state"] for job in jobs}


def follow(id, **options):
    """Returns the whole log, once the job has ended."""
    return cli("logs", id, "--follow", **options).stdout


def claims():
    """Of the studies on this machine, in the order of their line."""
    folder = Path(os.environ["XDG_STATE_HOME"], "capsweep", socket.gethostname(), "claims")
    found = [json.loads(file.read_text())["claim"] for file in folder.glob("*/*.json")]
    return sorted(found, key=lambda claim: claim["place"])


def wait_for_an_epoch(folder):
    wait_for(lambda: any(folder.glob("state/checkpoints/*.safetensors")), 400)
