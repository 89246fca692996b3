"""`--debug`: carrying out a plan in this process, without Ray."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

import torch

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.sweep.machine import settle_here
from capsweep.sweep.plan import Plan
from capsweep.sweep.stages import Task
from capsweep.sweep.worker import Worker

_CHECK_SECONDS = 0.5


class _Hung(BaseException):
    """Passes through a model's `except Exception`."""


def run_inline(plan: Plan, data: Mapping[str, Splits]) -> None:
    """One run at a time, with one worker."""
    resources = settle_here(plan.resources.model_copy(update={"workers": 1}), plan.say_once)
    threads = torch.get_num_threads()
    try:
        while plan.has_work():
            task, job = plan.start(resources)
            _carry_out(plan, task, Worker(job, data[job.config.data.split_key]))
    finally:
        torch.set_num_threads(threads)


def _carry_out(plan: Plan, task: Task, worker: Worker) -> None:
    timed = task.is_trial and task.variant.search and task.variant.search.max_hours
    reports = worker.prepare()

    def end_if_hung() -> None:
        if plan.is_hung(task, time.monotonic() - started):
            raise _Hung

    while not reports or plan.report(task, reports):
        started = time.monotonic()
        try:
            with _now_and_then(end_if_hung) if timed else nullcontext():
                reports = worker.step()
        except _Hung:
            plan.end_hung(task, time.monotonic() - started)
            return
    if (failure := reports[-1].failure) and failure.poisons and plan.has_work():
        raise InputError(
            f"after a CUDA error this process cannot train ({failure.cause}). "
            "Without --debug, the study goes on in a new process"
        )


@contextmanager
def _now_and_then(check: Callable[[], None]) -> Iterator[None]:
    """Interrupts the block to call `check`. Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGALRM, lambda *_: check())
    timer = signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
