"""The last that was heard of each job, and where it is. Ray forgets its jobs when it ends."""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from capsweep.executors.state import make_private, state_folder
from capsweep.service.job import Job

_ID = re.compile(r"[\w-]{1,200}", re.ASCII)


@dataclass(frozen=True)
class Receipt:
    job: Job
    address: str | None  # `None` is the background Ray


def file_of(id: str, suffix: str) -> Path:
    return state_folder() / "jobs" / f"{id}{suffix}"


def write(id: str, suffix: str, text: str) -> Path:
    """Several processes may write the same file."""
    path = file_of(id, suffix)
    partial = make_private(path.parent) / f"{path.name}.{os.getpid()}.partial"
    partial.touch(mode=0o600)
    partial.write_text(text, encoding="utf-8", errors="replace")
    return partial.replace(path)


def keep(job: Job, address: str | None) -> None:
    receipt = Receipt(job, address)
    if _ID.fullmatch(job.id) and find(job.id) != receipt:
        with suppress(OSError):  # then the job is found by its address
            write(job.id, ".json", json.dumps(asdict(receipt)))


def find(id: str) -> Receipt | None:
    if not _ID.fullmatch(id):
        return None
    try:
        stored = json.loads(file_of(id, ".json").read_bytes())
        return Receipt(Job(**stored["job"]), stored["address"])
    except (OSError, ValueError, TypeError, KeyError):
        return None


def every() -> list[Receipt]:
    found = [find(file.stem) for file in (state_folder() / "jobs").glob("*.json")]
    return [receipt for receipt in found if receipt is not None]


def saved_log(id: str) -> str:
    with suppress(OSError):
        return file_of(id, ".log").read_text(encoding="utf-8", errors="replace")
    return ""
