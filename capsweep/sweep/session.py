"""Starting a Ray that keeps to loopback, or joining a cluster."""

import gc
import os
import signal
import site
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.models.sources import Sources, is_installed
from capsweep.provenance import PACKAGE
from capsweep.sweep.chatter import native_chatter_too

REAL_HOME = "CAPSWEEP_REAL_HOME"

_DRIVER = {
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
            if address:
                stack.callback(_shut_down, [])
                _join(address, sources)
            else:
                home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                others, ours = psutil.Process().children(), list[psutil.Process]()
                stack.callback(_shut_down, ours)
                with _ctrl_c_waits():
                    _start_locally(home)
                    ours += [child for child in psutil.Process().children() if child not in others]
        yield


@contextmanager
def _ctrl_c_waits() -> Iterator[None]:
    """Cutting Ray's start or end short can crash this process and strand Ray's own."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if caught:
            signal.raise_signal(caught[0])


def _shut_down(started: list[psutil.Process]) -> None:
    """End the session, and whatever the processes `started` for it leave behind.

    Ray ends this process if another thread's garbage collection frees a handle meanwhile.
    """
    with _ctrl_c_waits(), ExitStack() as stack:
        for process in started:
            with suppress(psutil.Error):
                for descendant in process.children(recursive=True):
                    stack.callback(_kill, descendant)
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        gc.collect()
        ray.shutdown()


def _kill(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        process.kill()


def _start_locally(home: Path) -> None:
    """Ray asks cloud metadata addresses where it is, unless its home has a cluster file.

    That file belongs to the autoscaler, so Ray's processes get a home of their own.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {
        "HOME": str(home),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    }
    if os.access(Path.home(), os.W_OK):  # the token stays the one in the real home
        with native_chatter_too():
            ensure_token_if_auth_enabled()
    if (token := Path.home() / ".ray" / "auth_token").exists():
        variables["RAY_AUTH_TOKEN_PATH"] = os.environ.get("RAY_AUTH_TOKEN_PATH", str(token))
    if not is_installed(PACKAGE.parent):
        paths = [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    listens_widely = ray_constants.ENABLE_RAY_CLUSTER  # this process has read the variable
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with environment(variables):
            ray.init("local", include_dashboard=False, configure_logging=False)
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = listens_widely


def _join(address: str, sources: Sequence[Sources]) -> None:
    """Every node gets this process's code, so that none runs a stale copy."""
    modules = sorted({str(PACKAGE), *(str(path) for own in sources for path in own.modules)})
    try:
        ray.init(address, runtime_env={"py_modules": modules}, configure_logging=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
