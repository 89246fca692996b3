"""How far the system's locks reach on a disk, by the options that it is mounted with.

See `local_lock` and `nolock` in nfs(5), and `flock`, `localflock` and `noflock` in mount.lustre(8).
"""

from pathlib import Path
from typing import Literal

import psutil

Reach = Literal["all nodes", "this node", "none"]

_NODE_LOCAL_NFS = {"nolock", "local_lock=all", "local_lock=flock", "local_lock=posix"}
_SET_ELSEWHERE = ("beegfs", "gpfs")  # their mounts do not say, so assume the worse


def reach_of_locks(path: Path) -> Reach:
    """The file need not exist yet."""
    real = path.resolve()
    mounts = _mounts()
    for folder in (real, *real.parents):
        if folder in mounts:
            return mounts[folder]
    return "all nodes"


def reach_on(kind: str, options: str) -> Reach:
    given = set(options.split(","))
    if kind in ("nfs", "nfs4") and given & _NODE_LOCAL_NFS:
        return "this node"
    if kind == "lustre" and "flock" not in given:
        return "this node" if "localflock" in given else "none"
    return "this node" if kind in _SET_ELSEWHERE else "all nodes"


def _mounts() -> dict[Path, Reach]:
    """A later mount hides an earlier one, as a disk hides its automounter."""
    mounts = {}
    for mount in psutil.disk_partitions(all=True):
        mounts[Path(mount.mountpoint)] = reach_on(mount.fstype, mount.opts)
    return mounts
