"""The batch script of a submission."""

import hashlib
import os
import re
import shlex
from pathlib import Path

from capsweep.errors import InputError
from capsweep.service.slurm.notes import slurm_folder
from capsweep.service.slurm.sizing import Options, Size


def job_name(folder: Path) -> str:
    """One for each study's folder, so that Slurm runs one job at a time in it."""
    study = re.sub(r"[^A-Za-z0-9_.-]", "_", folder.name)[:40]
    return f"capsweep-{study}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:6]}"


def log_file(folder: Path, number: str) -> Path:
    return slurm_folder(folder) / f"{number}.log"


def flags(folder: Path, options: Options, size: Size) -> list[str]:
    """The arguments of `sbatch`."""
    logs = str(slurm_folder(folder))
    if re.search(r'["\\\n\r]', logs):
        raise InputError(f"Slurm cannot write a log under {folder.parent}. Give another --out")
    chosen = {
        "job-name": job_name(folder),
        "partition": options.partition,
        "nodes": size.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": size.cpus,
        "gres": f"gpu:{size.gpus}" if size.gpus else None,
        "mem": f"{size.memory // 2**20}M" if size.memory else None,
        "time": options.time,
        "output": f"{logs.replace('%', '%%')}/%j.log",
        "open-mode": "append",
        "dependency": "singleton",
        "export": "ALL",
    }
    given = [f"--{name}={value}" for name, value in chosen.items() if value is not None]
    return [*given, "--requeue"]


def script_text(flags: list[str], command: list[str]) -> str:
    lines = ["#!/bin/sh"]
    for flag in flags:
        name, _, value = flag.partition("=")
        is_plain = not value or shlex.quote(value) == value
        lines.append(f"#SBATCH {flag}" if is_plain else f'#SBATCH {name}="{value}"')
    lines += [
        "",
        "# This is `capsweep run`, on the study as it was submitted. It starts a Ray of its own on",
        "# the job's nodes, and saves and requeues itself before the time limit.",
        "unset RAY_ADDRESS",
        "export PYTHONUNBUFFERED=1",
        f"exec {shlex.join(command)}",
    ]
    return "\n".join(lines) + "\n"
