"""A feature beside its floor, and how the two are timed."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from capsweep.formatting import one_line

Action = Callable[[], object]

KEEP_IT_LOCAL = {"MLFLOW_TRACKING_URI": "", "CAPSWEEP_STORAGE": ""}  # for a study that is timed
_LEAST_ROUNDS = 3
_MOST_ROUNDS = 15
_SHORT_SECONDS = 0.5  # rounds go on for so long
_LONG_SECONDS = 3.0  # and no round starts after so long


class CommandFailed(RuntimeError):
    """A timed process ended with an error."""


@dataclass(frozen=True)
class Feature:
    """`work` is what a user calls. `floor` does the plain thing, from the same input."""

    name: str
    input: str
    work: Action
    floor: Action
    floor_name: str
    reset: Action | None = None  # before each `work`, and not timed


def measure(feature: Feature) -> dict[str, Any]:
    """Median seconds. The work and its floor take turns, so a busy moment hits them alike."""
    works: list[float] = []
    floors: list[float] = []
    while not _is_enough(len(works), sum(works) + sum(floors)):
        if feature.reset:
            feature.reset()
        works.append(_seconds(feature.work))
        floors.append(_seconds(feature.floor))
    seconds = statistics.median(works)
    floor = statistics.median(floors)
    return {
        "feature": feature.name,
        "input": feature.input,
        "seconds": seconds,
        "floor_seconds": floor,
        "ratio": seconds / floor,
        "floor": feature.floor_name,
        "rounds": len(works),
    }


def _is_enough(rounds: int, seconds: float) -> bool:
    if rounds < _LEAST_ROUNDS:
        return seconds > _LONG_SECONDS
    return seconds > _SHORT_SECONDS or rounds == _MOST_ROUNDS


def _seconds(action: Action) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def faster(*ways: Action) -> Action:
    """The way that is fastest on this machine, by one try of each."""
    return min(ways, key=_seconds)


def python(*arguments: object) -> Action:
    """A new Python process with these arguments, as in `python("-m", "capsweep", "list")`."""
    command = [sys.executable, *map(str, arguments)]

    def run() -> None:
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            raise CommandFailed(f"{one_line(' '.join(command), 200)} failed:\n{done.stderr}")

    return run
