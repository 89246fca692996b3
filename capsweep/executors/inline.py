"""`--debug`: training in this process, without Ray."""

import faulthandler
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType

import torch

from capsweep import heartbeat
from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.executors.machine import settle_here
from capsweep.executors.queue import JobQueue, Ticket
from capsweep.executors.watchdog import cause_of_hang
from capsweep.executors.worker import Worker

_STDERR = 2


class _Hung(BaseException):
    """Passes through a model's `except Exception`. Its message is the cause."""


def run_inline(queue: JobQueue, data: Mapping[str, Splits]) -> None:
    """One run at a time, with one worker."""
    resources = settle_here(queue.resources.model_copy(update={"workers": 1}))
    threads = torch.get_num_threads()
    try:
        while queue.has_work():
            ticket, job = queue.start(resources)
            try:
                _carry_out(queue, ticket, Worker(job, data[job.config.data.split_key]))
            except _Hung as hang:
                queue.crashed(ticket, str(hang), to_blame=True)
    finally:
        torch.set_num_threads(threads)


def _carry_out(queue: JobQueue, ticket: Ticket, worker: Worker) -> None:
    with _interrupted_if_hung():
        reports = worker.prepare()
    while not reports or queue.report(ticket, reports):
        with _interrupted_if_hung():
            reports = worker.step()
    failure = reports[-1].failure
    if failure and failure.poisons and queue.has_work():
        raise InputError(
            f"after a CUDA error this process cannot train ({failure.cause}). "
            "Without --debug, the study goes on in a new process"
        )


@contextmanager
def _interrupted_if_hung() -> Iterator[None]:
    """This process may be the user's notebook, so it is never killed.

    A signal interrupts it instead, which works in the main thread, once C returns to Python.
    """
    if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
        yield
        return
    with heartbeat.expected() as heart:
        silence = heartbeat.Silence(heart)
        ended = threading.Event()

        def interrupt(_: int, frame: FrameType | None) -> None:
            if silence.is_too_long and not ended.is_set():
                raise _Hung(cause_of_hang(silence))

        handler = signal.signal(signal.SIGURG, interrupt)
        threading.Thread(target=_watch, args=(silence, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            signal.signal(signal.SIGURG, handler or signal.SIG_DFL)


def _watch(silence: heartbeat.Silence, ended: threading.Event) -> None:
    while not ended.wait(heartbeat.CHECK_SECONDS):
        if _may_be_at_a_breakpoint():
            continue
        silence.check()
        if silence.is_too_long:
            faulthandler.dump_traceback(_STDERR)
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            return


def _may_be_at_a_breakpoint() -> bool:
    """Whether the main thread is inside a debugger: pdb's, IPython's, VS Code's or PyCharm's."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == "bdb" or "pydevd" in module:
            return True
        frame = frame.f_back
    return False
