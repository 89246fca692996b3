"""Running a generator in a process of its own, where a crash or a hang harms nothing else."""

import faulthandler
import gc
import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from capsweep import heartbeat
from capsweep.formatting import first_line

START_SECONDS = 300.0  # imports alone can take minutes on a shared disk
_LONGEST_LIFE_SECONDS = 3600
_MARK = "capsweep-answer "
_MOST_CHARACTERS = 300


class ChildError(RuntimeError):
    """The process gave no answer. The message follows "it", as in "crashed (SIGSEGV)"."""


class OutOfMemory(ChildError):
    """The process ran out of memory, which may be the fault of others."""


class LostWorker(ChildError):
    """Another process of its group failed first."""


# From a function's name and more variables to a process in `run_child`, which acts as a `Popen`.
Start = Callable[[str, Mapping[str, str]], Any]


def new_python(name: str, variables: Mapping[str, str]) -> subprocess.Popen[str]:
    paths = os.pathsep.join(map(os.path.abspath, sys.path))  # this very code, and a user's
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import run_child; run_child({name!r})"],
        env={**os.environ, **variables, "PYTHONPATH": paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


class Child(AbstractContextManager["Child"]):
    """Runs `function(orders)`. What is sent to `orders` and what it yields are pickled."""

    def __init__(
        self,
        function: Callable[[Iterator[Any]], Iterator[Any]],
        variables: Mapping[str, str] | None = None,
        start: Start = new_python,
    ) -> None:
        name = f"{function.__module__}:{function.__qualname__}"
        self._process = start(name, variables or {})
        self._answers: queue.Queue[bytes | None] = queue.Queue()
        self._last_words = ""
        threading.Thread(target=self._listen, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        self._process.kill()
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # a process stuck in a driver outlasts a kill
            self._process.wait(30)

    def send(self, order: Any) -> None:
        with suppress(OSError):  # the next answer says how it died
            print(pickle.dumps(order).hex(), file=self._process.stdin, flush=True)

    def answer(self, seconds: float) -> Any:
        """What it yields next. Raises `ChildError`."""
        heartbeat.beat()
        deadline = time.monotonic() + seconds
        try:
            answer = self._answers.get(timeout=seconds)
            if answer is None:
                status = self._process.wait(max(1, deadline - time.monotonic()))
        except (queue.Empty, subprocess.TimeoutExpired):
            raise ChildError(f"did not finish in {seconds:.0f} s") from None
        if answer is None:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            if self._last_words:
                how = f"{how}; {self._last_words}"
            raise ChildError(f"crashed ({how})")
        value = pickle.loads(answer)
        if isinstance(value, ChildError):
            raise value
        return value

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines, suppress(ValueError):
            for line in lines:
                _, marked, answer = line.partition(_MARK)
                if answer.endswith("\n"):  # or it was killed in mid-line
                    self._answers.put(bytes.fromhex(answer))
                elif line.strip() and not marked:
                    self._last_words = line.strip()[:_MOST_CHARACTERS]
        self._answers.put(None)


def run_child(name: str) -> None:
    """The main function of a `Child`'s process, which ends with its parent.

    It never finalises Python, which can hang after a CUDA error.
    """
    faulthandler.dump_traceback_later(_LONGEST_LIFE_SECONDS, exit=True)
    orders: queue.Queue[bytes] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            orders.put(bytes.fromhex(line))
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    try:
        gc.disable()  # collecting would add a quarter to the imports
        function = pkgutil.resolve_name(name)
        gc.freeze()
        gc.enable()
        for value in function(map(pickle.loads, iter(orders.get, b""))):
            _send_answer(value)
    except Exception as error:  # drivers, compilers and a user's model may raise anything
        _send_answer(_explain(error))
    os._exit(0)


def _explain(error: BaseException) -> ChildError:
    """Describe the first error of a chain: after one in a CUDA graph's capture, its end fails."""
    import torch

    from capsweep.data_parallel import LostWorkerError

    while error.__context__ is not None and not error.__suppress_context__:
        error = error.__context__
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return OutOfMemory("ran out of memory")
    said = first_line(error, _MOST_CHARACTERS)
    if isinstance(error, LostWorkerError):
        return LostWorker(f"lost another worker ({said})")
    return ChildError(f"raised {type(error).__name__}: {said}")


def _send_answer(answer: Any) -> None:
    os.write(1, f"{_MARK}{pickle.dumps(answer).hex()}\n".encode())
