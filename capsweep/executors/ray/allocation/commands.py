"""Calling Slurm's commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from capsweep.errors import InputError

_ANSWER_SECONDS = 120
# These would filter a listing, or pass this job's shape on to another job or step.
_MISLEADING = ("SLURM_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_")
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_SEPARATOR = "\x1f"


class SlurmError(InputError):
    """A command has failed. `reason` is in Slurm's words."""

    def __init__(self, command: str, reason: str) -> None:
        super().__init__(f"{command} failed: {reason}")
        self.reason = reason


def clean_environment() -> dict[str, str]:
    variables = {}
    for name, value in os.environ.items():
        if name in _NEEDED or not name.startswith(_MISLEADING):
            variables[name] = value
    return variables


def find(command: str) -> str:
    path = shutil.which(command)
    if path is None:
        raise InputError(
            f"Slurm's {command} is not on the PATH. Run this on a node of the cluster, "
            "where it may take `module load slurm`"
        )
    return path


def call(command: str, *arguments: str, given: str = "") -> str:
    """The command's output. It reads `given`."""
    try:
        done = subprocess.run(
            [find(command), *arguments],
            input=given,
            env=clean_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(command, f"Slurm gave no answer in {_ANSWER_SECONDS} s") from None
    if done.returncode:
        said = re.sub(rf"(?m)^{command}: (error: |fatal: )?", "", done.stderr or done.stdout)
        reason = "; ".join(said.strip().splitlines())
        raise SlurmError(command, reason or f"it ended with status {done.returncode}")
    return done.stdout


def listing(command: str, columns: Sequence[str], *arguments: str) -> list[dict[str, str]]:
    """The rows of `squeue` or `sinfo`, by the names that their `--Format` takes."""
    layout = ",".join(f"{column}:0{_SEPARATOR}" for column in columns)
    rows = []
    for line in call(command, "--noheader", f"--Format={layout}", *arguments).split("\n"):
        cells = [cell.strip() for cell in line.split(_SEPARATOR)[:-1]]
        if len(cells) == len(columns):
            rows.append(dict(zip(columns, cells, strict=True)))
    return rows


def fields(text: str) -> dict[str, str]:
    """The `Key=value` pairs of `scontrol show`, each value up to its first space."""
    return dict(re.findall(r"(?<!\S)(\w+)=(\S*)", text))


def host_names(nodes: str) -> list[str]:
    """Expands a list such as `gpu[01-03],big`."""
    return call("scontrol", "show", "hostnames", nodes).split()


def gpus_in(gres: str) -> int:
    """Of a text such as `gpu:a100:2(IDX:0-1),shard:4`."""
    gpus = 0
    for entry in re.sub(r"\(.*?\)", "", gres).split(","):
        found = re.fullmatch(r"gpu(?::.+)?:(\d+)", entry)
        if found:
            gpus += int(found[1])
    return gpus


def configuration() -> dict[str, str]:
    """The settings of the whole cluster."""
    return dict(re.findall(r"(?m)^(\w+) *= (.*)$", call("scontrol", "show", "config")))
