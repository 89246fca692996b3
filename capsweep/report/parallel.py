"""Sharing the parts of a report among processes, since matplotlib holds Python's lock.

Only a task's result comes back, and not what it changes. Where a fork is of no use or is not safe,
tasks run in this process.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

Task = Callable[[], Any]

_MOST_PROCESSES = 4


class Started(NamedTuple):
    """A task in the background. Ask for its `result` once."""

    has_ended: Callable[[], bool]
    result: Callable[[], Any]


@contextmanager
def started(task: Task) -> Iterator[Started]:
    if _cores_for_forks() < 2:
        yield Started(lambda: True, task)
        return
    with _worker([task]) as worker:
        worker.send(0)
        yield Started(worker.poll, lambda: _result(worker))


def results_of(tasks: Sequence[Task]) -> list[Any]:
    """The tasks start in their order."""
    processes = min(len(tasks), _MOST_PROCESSES, _cores_for_forks())
    if processes < 2:
        return [task() for task in tasks]
    results = {}
    left = list(range(len(tasks)))
    busy: dict[Any, int] = {}  # each worker's task
    with ExitStack() as stack:
        idle = [stack.enter_context(_worker(tasks)) for _ in range(processes)]
        while left or busy:
            while left and idle:
                worker = idle.pop()
                busy[worker] = left.pop(0)
                worker.send(busy[worker])
            for done in wait(list(busy)):
                assert isinstance(done, Connection)
                results[busy.pop(done)] = _result(done)
                idle.append(done)
    return [results[number] for number in range(len(tasks))]


def _cores_for_forks() -> int:
    """A new interpreter would take longer to start than it saves, and forks are not always safe.

    They are not on macOS, nor once torch or anything else may have threads at work. That rules out
    Python's own pools too, which have threads: a report forks twice.
    """
    if sys.platform != "linux" or "torch" in sys.modules or threading.active_count() > 1:
        return 1
    return len(os.sched_getaffinity(0))


@contextmanager
def _worker(tasks: Sequence[Task]) -> Iterator[Connection]:
    """A fork that is sent a task's number, and sends back its result."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_work, args=(tasks, theirs, ours))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()


def _work(tasks: Sequence[Task], ours: Connection, the_parents: Connection) -> None:
    the_parents.close()  # so that this process ends if its parent is killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent takes it
    os.environ["OMP_NUM_THREADS"] = "1"  # the other cores are taken
    gc.freeze()  # or the collector would write to, and so copy, all of the parent's memory
    try:
        while True:
            ours.send(_outcome(tasks[ours.recv()]))
    except (EOFError, ConnectionError):
        return


def _outcome(task: Task) -> tuple[Any, Exception | None]:
    try:
        return task(), None
    except Exception as error:
        error.add_note(traceback.format_exc())
        return None, error


def _result(worker: Connection) -> Any:
    try:
        result, error = worker.recv()
    except (EOFError, ConnectionError):
        raise RuntimeError("a process of the report died, perhaps for lack of memory") from None
    if error is not None:
        raise error
    return result
