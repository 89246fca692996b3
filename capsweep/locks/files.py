"""Lock files: the system's own where they reach every node, and leases where they do not.

A lease is a file that its holder keeps touching. One that nobody touches is taken over, so a job
that is killed blocks no other for long.
"""

import time
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from capsweep.locks.mounts import reach_of_locks

LEASE_SECONDS = 90.0  # NFS may show a file's old times for 60 s
_TOUCHES_A_LEASE = 9


def file_lock(path: Path, timeout: float = -1) -> BaseFileLock:
    """Acquiring it raises filelock's `Timeout` after `timeout` seconds, if that is not negative."""
    if reach_of_locks(path) == "all nodes":
        return FileLock(path, timeout)
    if timeout >= 0:
        timeout += LEASE_SECONDS * 1.1  # only so long a wait tells a dead holder from a live one
    return lease(path, timeout)


def lease(path: Path, timeout: float = -1) -> BaseFileLock:
    """It has a name of its own, since the system's lock files stay behind."""
    return SoftFileLease(
        _lease_file(path),
        timeout=timeout,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / _TOUCHES_A_LEASE,
    )


def is_held(path: Path) -> bool:
    """Does not wait."""
    try:
        if reach_of_locks(path) != "all nodes":
            return time.time() - _lease_file(path).stat().st_mtime < LEASE_SECONDS
        if not path.exists():
            return False
        with FileLock(path, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def _lease_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")
