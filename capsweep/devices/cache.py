"""Keeping what was measured on a card, so that it is measured once."""

import hashlib
import json
import math
import os
import shutil
import socket
import sysconfig
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import platformdirs
import torch
from filelock import FileLock

from capsweep.devices.usable import device_name, driver
from capsweep.files import write_atomically
from capsweep.provenance import source_digest

HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365 * DAY
_LONGEST_WAIT_SECONDS = 900  # for another process's measurement; well short of a hang
_in_memory: dict[Path, dict[str, Any]] = {}  # for a cache folder that cannot be written


def setup(device: torch.device) -> dict[str, Any]:
    """The card, driver, libraries and code: all that a measurement holds for."""
    found = {
        "device": device_name(device),
        "driver": driver(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda or torch.version.hip,
        "triton": None,
        "compiler": shutil.which(os.environ.get("CC", "gcc")),  # which Triton needs
        "headers": Path(sysconfig.get_path("include"), "Python.h").exists(),  # and these
        "code": source_digest(),
    }
    with suppress(metadata.PackageNotFoundError):
        found["triton"] = metadata.version("triton")
    return found


def name_of(key: object) -> str:
    """The same on every machine."""
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


def stored(key: object) -> Any:
    """This node's value for `key`, or `None`."""
    entry = _read(_file(key))
    return entry["value"] if entry else None


def measured_once(
    key: object, measure: Callable[[], tuple[Any, float]], patience: float = math.inf
) -> Any:
    """The stored value for `key`, or else `measure`'s, which also says how many seconds it holds.

    Of the processes on a node that ask at once, one measures. The others wait for it, for at most
    `patience` seconds.
    """
    file = _file(key)
    patience = min(patience, _LONGEST_WAIT_SECONDS)
    with ExitStack() as stack:
        entry = _read(file)
        if entry is None:
            with suppress(OSError, NotImplementedError):  # a time-out is an OSError too
                file.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(file.with_suffix(".lock"), patience))
            entry = _read(file)
        if entry is None:
            value, seconds = measure()
            text = json.dumps({"key": key, "value": value, "until": time.time() + seconds})
            entry = json.loads(text)
            try:
                write_atomically(file, text)
            except OSError:
                _in_memory[file] = entry
    return entry["value"]


def forget() -> None:
    """Delete everything that was measured on this node."""
    _in_memory.clear()
    for file in _folder().glob(f"{'?' * 24}-{socket.gethostname()}.json"):
        with suppress(OSError):
            file.unlink()


def _folder() -> Path:
    return platformdirs.user_cache_path("capsweep") / "verdicts"


def _file(key: object) -> Path:
    return _folder() / f"{name_of(key)}-{socket.gethostname()}.json"  # nodes may share a home


def _read(file: Path) -> dict[str, Any] | None:
    """The file's entry, unless it is missing, damaged or out of date."""
    try:
        entry = _in_memory.get(file) or json.loads(file.read_bytes())
        is_current = entry["until"] > time.time() and "value" in entry
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if not is_current:
        _in_memory.pop(file, None)
        return None
    return entry
