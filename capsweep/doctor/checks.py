"""One line of the doctor's report, and the checks of a node's folders."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from capsweep.data.catalog import proper_name
from capsweep.data.settings import DataSettings
from capsweep.devices.processes import ChildError
from capsweep.formatting import one_line

Status = Literal["ok", "warning", "failed"]  # after a warning a study still runs
Result = tuple[Status, str]
_ENOUGH_BYTES = 10**8
_COMFORTABLE_BYTES = 2 * 10**9


def check(name: str, test: Callable[[], Result], on_error: Status = "failed") -> dict[str, Any]:
    started = time.perf_counter()
    try:
        status, detail = test()
    except ChildError as error:
        status, detail = on_error, f"it {error}"
    except Exception as error:  # whatever is broken, the other checks should still be seen
        status, detail = on_error, f"{type(error).__name__}: {one_line(error)}"
    return line(name, status, detail, time.perf_counter() - started)


def line(name: str, status: Status, detail: str, seconds: float = 0) -> dict[str, Any]:
    return {"name": name, "status": status, "detail": detail, "seconds": round(seconds, 3)}


def disk(folder: Path, fix: str) -> Result:
    """Check that a folder can be written, and has room. It need not exist, and is not made."""
    there = folder.absolute()
    while not there.exists():
        there = there.parent
    try:
        with tempfile.TemporaryFile(dir=there) as file:
            file.write(b"0")
    except OSError as error:
        return "failed", f"cannot write to {folder}: {error.strerror}; {fix}"
    free = shutil.disk_usage(there).free
    said = f"{free / 1e9:,.1f} GB free for {folder}"
    if free >= _COMFORTABLE_BYTES:
        return "ok", said
    return "warning" if free >= _ENOUGH_BYTES else "failed", f"only {said}; free some, or {fix}"


def check_data() -> Result:
    """It reads the embedded digits, and downloads nothing."""
    from capsweep.data.splits import load_splits

    settings = DataSettings.model_validate({})
    load_splits(settings)
    folder = settings.folder
    found = {proper_name(path.name) for path in folder.glob("*/")}
    names = sorted(name for name in found if name)
    said = f"digits load; {folder} has folders for {', '.join(names) or 'no other named set'}"
    if os.environ.get("CAPSWEEP_DATA") and not folder.is_dir():
        return "warning", f"digits load, but $CAPSWEEP_DATA is {folder}, which is not a folder"
    if disk(folder, "")[0] == "failed":
        return "warning", f"{said}, and can take no downloads; set CAPSWEEP_DATA to another folder"
    return "ok", said
