"""Starting a Ray that keeps to loopback, or joining a cluster."""

import gc
import os
import site
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.executors.library_logs import native_logs_too
from capsweep.executors.machine import local_cpus
from capsweep.executors.ray import lean, private
from capsweep.executors.ray.allocation import head
from capsweep.executors.ray.reaper import reaped
from capsweep.executors.signals import hangup_blocked, stops_wait
from capsweep.formatting import one_line
from capsweep.provenance import PACKAGE
from capsweep.user_code import Sources, is_installed

REAL_HOME = "CAPSWEEP_REAL_HOME"

_STARTS = 2
_LONGEST_TMPDIR = 23  # bytes; we and Ray add up to 84 for a socket, whose path may have 107
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_DRIVER = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # run records, not Tune's state, resume a study
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


@contextmanager
def ray_session(address: str | None, sources: Sequence[Sources]) -> Iterator[None]:
    """Ray for the length of a block. One that the caller has started is used and left alone."""
    with environment(_DRIVER), ExitStack() as stack:
        if not ray.is_initialized():
            gc.freeze()  # collections then pass over the million objects that imports have made
            stack.callback(gc.unfreeze)
            if address:
                stack.callback(_shut_down)
                _join(address, sources)
            else:
                _enter_local_ray(stack)
                stack.enter_context(head.other_nodes_joined())
                stack.enter_context(lean.trials_on_waiting_workers())
        yield


def _enter_local_ray(stack: ExitStack) -> None:
    """Ray gives its processes seconds to start, which a busy machine or a cold disk can miss."""
    for _ in range(_STARTS):
        # Cutting Ray's start or end short can crash this process and strand Ray's own.
        with stops_wait(), hangup_blocked():
            home, variables = own_folder()
            variables |= stack.enter_context(reaped(home))
            try:
                _make_the_users_token()
                in_slurm = stack.enter_context(head.head_options(home))
                stack.callback(_shut_down)
                _start_locally(home, variables, in_slurm)
                return
            except Exception as error:  # Ray's time-out has no type of its own
                cause = one_line(error)
            stack.close()
    raise InputError(f"Ray did not start ({cause}). --debug trains without Ray")


def _shut_down() -> None:
    """Ray ends this process if another thread's garbage collection frees a handle meanwhile."""
    with stops_wait(), ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        gc.collect()
        ray.shutdown()


def own_folder() -> tuple[Path, dict[str, str]]:
    """A new folder, and variables that keep the paths of Ray's sockets short enough.

    A batch job's `TMPDIR` is often too long. Ray's files still go there, through a link.
    """
    temporary = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    if len(os.fsencode(temporary)) <= _LONGEST_TMPDIR:
        return Path(tempfile.mkdtemp(prefix="capsweep-")), {"RAY_TMPDIR": str(temporary)}
    temporary.mkdir(parents=True, exist_ok=True)
    for short in _SHORT_FOLDERS:
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="capsweep-", dir=short))
            (folder / "t").symlink_to(temporary)
            return folder, {"RAY_TMPDIR": str(folder / "t")}
    raise InputError(
        f"the path {temporary} is too long for Ray's sockets, and /tmp cannot be written. "
        f"Set RAY_TMPDIR to a folder whose path has at most {_LONGEST_TMPDIR} characters"
    )


def _init(address: str, **options: Any) -> None:
    """Ray would replace the caller's handler of SIGTERM with two: one exits, and one aborts."""
    with (
        patch.object(private.utils, "set_sigterm_handler"),
        patch.object(private.constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(address, configure_logging=False, **options)


def _make_the_users_token() -> None:
    """The token stays the one in the real home."""
    if os.access(Path.home(), os.W_OK):
        with native_logs_too():
            private.ensure_token()


def home_of_its_own(home: Path) -> dict[str, str]:
    """Variables that keep the processes of a Ray to loopback, and let them import capsweep.

    Ray asks cloud metadata addresses where it is, unless its home has a cluster file. That file
    belongs to the autoscaler, so Ray's processes get a home of their own.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {
        "HOME": str(home),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        private.constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    }
    if not is_installed(PACKAGE.parent):
        paths = [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return variables


def _start_locally(home: Path, given: Mapping[str, str], options: dict[str, Any]) -> None:
    variables = {**given, **home_of_its_own(home)}
    token = Path.home() / ".ray" / "auth_token"
    if token.exists():
        variables["RAY_AUTH_TOKEN_PATH"] = os.environ.get("RAY_AUTH_TOKEN_PATH", str(token))
    # Ray counts a container's CPUs, but not which ones a batch job may use.
    fewer_cpus = {"num_cpus": local_cpus()} if local_cpus() < private.utils.get_num_cpus() else {}
    # This process has already read the variable that turns clusters off.
    with (
        patch.object(private.constants, "ENABLE_RAY_CLUSTER", False),
        environment(variables),
        lean.without_services(),
        lean.node_noticed_at_once(),
    ):
        _init("local", include_dashboard=False, **(fewer_cpus | options))


def _join(address: str, sources: Sequence[Sources]) -> None:
    """Every node gets this process's code, so that none runs a stale copy."""
    modules = {str(PACKAGE)}
    for own in sources:
        modules.update(map(str, own.modules))
    try:
        _init(address, runtime_env={"py_modules": sorted(modules)})
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
