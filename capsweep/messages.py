"""Lines for the user. They go to stderr, or to the progress view while a study runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from capsweep.formatting import show


@dataclass
class _Listener:
    take: Callable[[str], None]
    said: set[str] = field(default_factory=set)


_listeners: list[_Listener] = []


def say(line: str) -> None:
    if _listeners:
        _listeners[-1].take(line)
    else:
        show(f"{line}\n", sys.stderr)


def say_once(line: str) -> None:
    """Once for each listener, which is once in a study."""
    if _listeners:
        if line in _listeners[-1].said:
            return
        _listeners[-1].said.add(line)
    say(line)


@contextmanager
def listening(take: Callable[[str], None]) -> Iterator[None]:
    """For the length of a block, every line goes to `take`."""
    listener = _Listener(take)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
