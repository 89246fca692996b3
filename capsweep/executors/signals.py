"""What Ctrl-C, SIGTERM and a closed terminal (SIGHUP) do to a study.

Each raises `KeyboardInterrupt`, so that the study ends in one way. A study that has `joined` a
cluster outlives the terminal, and so does one under `nohup`.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from capsweep.executors.ray.allocation.given import in_a_job
from capsweep.formatting import drop_closed_output

_HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none
_STOPS = [number for number in (signal.SIGINT, signal.SIGTERM, _HANGUP) if number]


class _Stopper:
    """The handler of all three signals."""

    def __init__(self, joined: bool) -> None:
        self.joined = joined
        self.received: list[int] = []

    def __call__(self, number: int, _: object) -> None:
        if number == _HANGUP:
            drop_closed_output()
            if self.joined:
                return
        is_stopping = bool(self.received)
        self.received.append(number)
        # Both the shell and the kernel send SIGHUP, and the second must not cut the ending short.
        if number == _HANGUP and is_stopping:
            return
        raise KeyboardInterrupt


def stop_on_signals(joined: bool) -> None:
    """For the command, which has its process to itself."""
    stopper = _Stopper(joined)
    for number in _STOPS:
        is_under_nohup = number == _HANGUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, stopper)


def stop_once_on_sigterm() -> None:
    """Slurm may send SIGTERM several times, and none must cut the ending short."""
    is_stopping = False

    def stop(number: int, _: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)


@contextmanager
def stopping_first(joined: bool) -> Iterator[None]:
    """For a user's program: a signal that would end it does so only once the study has stopped.

    Handlers of the program's own are left in place.
    """
    if not _is_the_main_thread():
        yield
        return
    stopper = _Stopper(joined)
    try:
        with ExitStack() as stack:
            for number in _STOPS:
                handler = signal.getsignal(number)
                if handler in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, stopper)
            yield
    finally:
        for received in stopper.received:
            if signal.getsignal(received) == signal.SIG_DFL:
                signal.raise_signal(received)


@contextmanager
def stops_wait() -> Iterator[None]:
    """Signals take effect when the block is over."""
    if not _is_the_main_thread():
        yield
        return
    received: list[int] = []
    try:
        with ExitStack() as stack:
            for number in _STOPS:
                handler = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, handler or signal.SIG_DFL)
            yield
    finally:
        for waiting in received:
            signal.raise_signal(waiting)


@contextmanager
def hangup_blocked() -> Iterator[None]:
    """Processes that start in the block never get SIGHUP, so the study can end them in order.

    Nor do they get what Slurm sends to all of a job's processes: Ray ends a driver on the spot
    when its raylet has gone.
    """
    if _HANGUP is None:
        yield
        return
    blocked = [_HANGUP]
    if in_a_job():
        blocked += [signal.SIGTERM, signal.SIGUSR1]
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def let_sigterm_through() -> None:
    """For a worker's thread, since a user's code may start processes and then terminate them."""
    if in_a_job():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _is_the_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
