"""Starting a check's process as a copy of this one, which saves it the import of torch."""

import multiprocessing
import os
import platform
import subprocess
import sys
import warnings
from collections.abc import Mapping

from capsweep.devices.processes import run_child


def is_safe() -> bool:
    """Ask before importing torch: its pools of threads, once they run, do not survive a fork.

    Nor does a GPU's driver, so the caller must also know that there is none.
    """
    return platform.system() == "Linux" and "torch" not in sys.modules


class Fork:
    """A `Child`'s process, with as much of `subprocess.Popen` as that uses."""

    def __init__(self, name: str, variables: Mapping[str, str]) -> None:
        their_orders, our_orders = os.pipe()
        our_answers, their_answers = os.pipe()

        def begin() -> None:
            os.close(our_orders)
            os.close(our_answers)
            sys.stdin = os.fdopen(their_orders)
            os.dup2(their_answers, 1)
            os.dup2(their_answers, 2)
            os.environ.update(variables)
            run_child(name)

        self._process = multiprocessing.get_context("fork").Process(target=begin)
        # Python warns if there are other threads. These only wait, and hold nothing that it needs.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process.start()
        os.close(their_orders)
        os.close(their_answers)
        self.stdin = os.fdopen(our_orders, "w")
        self.stdout = os.fdopen(our_answers, errors="replace")

    def kill(self) -> None:
        self._process.kill()

    def wait(self, timeout: float) -> int:
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)
        return self._process.exitcode
