"""Signs of progress, by which a slow run is told from a hung one.

Work beats at every step and batch, and says how long the next beat may take. A beat adds to a
number in memory, and never waits for a GPU. If the GPU hangs, the beats stop when its queue fills.
"""

import ctypes
import mmap
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

# Between two training steps, once a run is under way. A GPU may have a long queue to work off.
CPU_SECONDS, GPU_SECONDS = 30, 600
OTHER_SECONDS = 3600  # anywhere else, where a download or a compiler may be at work
CHECK_SECONDS = 1.0

_USUAL_STEPS = 100  # either limit is at least as long as this many steps
_SLOWEST_STEPS = 5  # between steps, also as this many of the slowest, up to the other limit
# A GPU's queue lets one worker start while another still compiles.
_CPU_WARM_UP_STEPS, _GPU_WARM_UP_STEPS = 3, 100


class Heart(ctypes.Structure):
    """Its memory can be shared with a process that watches this one."""

    _fields_ = [
        ("beats", ctypes.c_uint64),
        ("allowed_seconds", ctypes.c_double),
        ("is_watched", ctypes.c_bool),
    ]


_heart = Heart()


def beat() -> None:
    _heart.beats += 1


def allow(seconds: float) -> None:
    """Beat, and give each beat from now on this long to come."""
    _heart.allowed_seconds = seconds
    beat()


def move_to(memory: mmap.mmap) -> None:
    """Keep this process's heart where another process can read it."""
    global _heart
    _heart = Heart.from_buffer(memory)


@contextmanager
def expected() -> Iterator[Heart]:
    """A block that must make progress. Outside one, a process may wait as long as it likes."""
    allow(OTHER_SECONDS)
    _heart.is_watched = True
    try:
        yield _heart
    finally:
        _heart.is_watched = False


class Pace:
    """Sets the limits by the time that one run's steps take. Each retry waits twice as long."""

    def __init__(self, on_gpu: bool, retries: int = 0) -> None:
        self._least_seconds = (GPU_SECONDS if on_gpu else CPU_SECONDS) * 2**retries
        self._slowest_seconds = 0.0
        self._recent_seconds: deque[float] = deque(maxlen=5)
        self._last_step_ended = 0.0
        self._warm_up_left = _GPU_WARM_UP_STEPS if on_gpu else _CPU_WARM_UP_STEPS

    @contextmanager
    def training(self) -> Iterator[None]:
        """A block of steps, which ends with a wait for the device."""
        self._last_step_ended = time.monotonic()
        self._allow_a_step()
        try:
            yield
        finally:
            self._allow_at_least(OTHER_SECONDS)
        self._warm_up_left = 0

    def note_step(self) -> None:
        now = time.monotonic()
        self._recent_seconds.append(now - self._last_step_ended)
        self._slowest_seconds = max(self._slowest_seconds, self._recent_seconds[-1])
        self._last_step_ended = now
        self._warm_up_left -= 1
        self._allow_a_step()

    def _allow_a_step(self) -> None:
        if self._warm_up_left > 0:
            self._allow_at_least(OTHER_SECONDS)
        else:
            for_a_stall = min(_SLOWEST_STEPS * self._slowest_seconds, OTHER_SECONDS)
            self._allow_at_least(max(self._least_seconds, for_a_stall))

    def _allow_at_least(self, seconds: float) -> None:
        if self._recent_seconds:
            usual_step = statistics.median_low(self._recent_seconds)
            seconds = max(seconds, _USUAL_STEPS * usual_step)
        allow(seconds)


class Silence:
    """The time since the last beat. Call `look` every `CHECK_SECONDS`.

    It counts checks and reads no clock, so a night during which the machine slept is one check.
    """

    def __init__(self, heart: Heart) -> None:
        self._heart = heart
        self._beats = heart.beats
        self.seconds = 0.0

    def check(self) -> None:
        beats = self._heart.beats
        if beats == self._beats and self._heart.is_watched:
            self.seconds += CHECK_SECONDS
        else:
            self.seconds = 0.0
        self._beats = beats

    @property
    def is_too_long(self) -> bool:
        return self.seconds >= self._heart.allowed_seconds > 0
