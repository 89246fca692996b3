"""Where this user's studies on this machine find each other."""

import hashlib
import os
import socket
from pathlib import Path

import platformdirs
import psutil


def state_folder() -> Path:
    """It may not exist yet. Machines that share a home have one each."""
    return platformdirs.user_state_path("capsweep") / socket.gethostname()


def make_private(folder: Path) -> Path:
    """Make a folder inside the state folder, which other users cannot read."""
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def hardware() -> str:
    """Equal for processes that were given the same CPUs and GPUs."""
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    given = [cpus, os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("SLURM_JOB_ID")]
    return hashlib.sha256(repr(given).encode()).hexdigest()[:12]


def born(pid: int) -> float:
    """Seconds from the machine's start to a process's. With the pid, it names the process."""
    return float(psutil.Process(pid).create_time() - psutil.boot_time())


def is_alive(pid: int, when_born: float) -> bool:
    try:
        is_a_zombie = psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return not is_a_zombie and abs(born(pid) - when_born) < 2
    except psutil.Error:
        return False
