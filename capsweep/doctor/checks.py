"""One line of the doctor's report."""

import time
from collections.abc import Callable
from typing import Any, Literal

from capsweep.devices.processes import ChildError

Status = Literal["ok", "warning", "failed"]  # after a warning a study still runs
Result = tuple[Status, str]


def check(name: str, test: Callable[[], Result], on_error: Status = "failed") -> dict[str, Any]:
    started = time.perf_counter()
    try:
        status, detail = test()
    except ChildError as error:
        status, detail = on_error, f"it {error}"
    except Exception as error:  # whatever is broken, the other checks should still be seen
        status, detail = on_error, f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    return line(name, status, detail, time.perf_counter() - started)


def line(name: str, status: Status, detail: str, seconds: float = 0) -> dict[str, Any]:
    return {"name": name, "status": status, "detail": detail, "seconds": round(seconds, 3)}


def step_time(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms a step"
