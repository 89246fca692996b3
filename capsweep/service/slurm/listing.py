"""The user's jobs: what `submit` wrote down, and what Slurm or the job itself says of each.

Slurm forgets a job minutes after its end, and many sites keep no accounts.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter

from capsweep.errors import InputError
from capsweep.executors.ray.allocation import commands
from capsweep.files import write_atomically
from capsweep.messages import say
from capsweep.service.job import Job, State
from capsweep.service.slurm.batch_script import job_name, log_file
from capsweep.service.slurm.notes import Notes, notes_file

PREFIX = "slurm-"

_COLUMNS = ("JobID", "Name", "State", "Reason")
_POLL_SECONDS = 0.5
_ASK_SECONDS = 5  # since every question loads Slurm's one controller
_STOP_SECONDS = 120
_WAITING = ("PENDING", "CONFIGURING", "SPECIAL_EXIT", "RESV_DEL_HOLD", "SUSPENDED")
_CUT_OFF = {
    "BOOT_FAIL": "its node did not start",
    "DEADLINE": "its deadline has passed",
    "NODE_FAIL": "its node failed",
    "OUT_OF_MEMORY": "it ran out of memory; SBATCH_MEM_PER_NODE asks for more",
    "PREEMPTED": "it was pre-empted",
    "TIMEOUT": "its time ran out",
}
_JOB = TypeAdapter(Job)


def owns(job_id: str) -> bool:
    return job_id.startswith(PREFIX) and _number(job_id).isdecimal()


def remember(job: Job) -> None:
    folder = _own_folder() / commands.configuration()["ClusterName"]
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / f"{job.id}.json", _JOB.dump_json(job))


def jobs() -> list[Job]:
    """For listings of every queue, which a Slurm that is missing or down must not hold up."""
    if not _own_folder().is_dir() or not shutil.which("squeue"):
        return []
    try:
        return ask_for_jobs()
    except InputError as error:
        say(f"Warning: Slurm's jobs are left out, as {error}")
        return []


def ask_for_jobs() -> list[Job]:
    """Oldest first. Raises `InputError` if Slurm does not answer."""
    remembered = []
    cluster = commands.configuration()["ClusterName"]  # clusters may share a home folder
    for file in (_own_folder() / cluster).glob(f"{PREFIX}*.json"):
        with suppress(OSError, ValueError):
            remembered.append(_JOB.validate_json(file.read_bytes()))
    rows = commands.listing("squeue", _COLUMNS, "--all", "--states=all", f"--user={os.getuid()}")
    known = {(PREFIX + row["JobID"], row["Name"]): row for row in rows}
    found = []
    for submitted in sorted(remembered, key=lambda job: job.submitted or 0):
        row = known.get((submitted.id, job_name(Path(submitted.folder))))
        state, message = _by_slurm(submitted, row) if row else _by_its_notes(submitted)
        found.append(replace(submitted, state=state, message=message))
    return found


def job(job_id: str) -> Job:
    for found in ask_for_jobs():
        if found.id == job_id:
            return found
    raise InputError(f"you have submitted no {job_id} to this Slurm. `capsweep jobs` lists yours")


def stop(job_id: str) -> None:
    """Returns when the job has saved and ended, so that the study can be submitted again."""
    if job(job_id).ended:
        return
    commands.call("scancel", _number(job_id))
    deadline = time.monotonic() + _STOP_SECONDS
    while True:
        found = job(job_id)
        if found.ended:
            break
        if found.state == "queued":  # it has just requeued itself
            commands.call("scancel", _number(job_id))
        if time.monotonic() > deadline:
            raise InputError(f"{job_id} is cancelled, but Slurm has yet to end its processes")
        time.sleep(1)
    if found.state == "stopped":
        Notes(outcome="stopped").write(_notes_file(found))


def logs(job_id: str, follow: bool = False) -> Iterator[str]:
    """The text of all its starts, in pieces. With `follow`, until the job has ended."""
    found = job(job_id)
    file = _log_file(found)
    position = 0
    asked = time.monotonic()
    while True:
        is_last = found.ended or not follow
        text = _read(file, position)
        if not is_last:
            text = text[: text.rfind(b"\n") + 1]  # a character may be half written
        position += len(text)
        if text:
            yield text.decode(errors="replace")
        if is_last:
            return
        time.sleep(_POLL_SECONDS)
        if time.monotonic() - asked > _ASK_SECONDS:
            found = job(job_id)
            asked = time.monotonic()


def _read(file: Path, position: int) -> bytes:
    """It opens the file anew, or NFS would not show what another node has added."""
    try:
        with file.open("rb") as log:
            log.seek(position)
            return log.read()
    except FileNotFoundError:
        return b""


def _by_slurm(submitted: Job, row: dict[str, str]) -> tuple[State, str]:
    state = row["State"]
    if state in _WAITING or state.startswith("REQUEUE"):
        reason = state if row["Reason"] == "None" else row["Reason"]
        return "queued", f"Slurm says {reason}"
    if state == "COMPLETED":
        return "done", ""
    if state == "CANCELLED":
        return "stopped", ""
    if state == "FAILED" or state in _CUT_OFF:
        notes = Notes.read(_notes_file(submitted)) or Notes()
        if notes.outcome in ("failed", "stopped") and state == "FAILED":
            return notes.outcome, notes.message
        return "failed", _CUT_OFF.get(state) or _where_to_look(submitted)
    return "running", ""


def _by_its_notes(submitted: Job) -> tuple[State, str]:
    notes = Notes.read(_notes_file(submitted))
    if notes and notes.outcome in ("done", "failed", "stopped"):
        return notes.outcome, notes.message
    if notes and notes.outcome == "queued":
        return "stopped", ""  # cancelled while it waited for another start
    if not _log_file(submitted).exists():
        return "stopped", "it has left no log"
    return "failed", _where_to_look(submitted)


def _where_to_look(submitted: Job) -> str:
    if _log_file(submitted).exists():
        return f"see capsweep logs {submitted.id}"
    return f"it has left no log. Can the nodes write in {Path(submitted.folder).parent}?"


def _log_file(submitted: Job) -> Path:
    return log_file(Path(submitted.folder), _number(submitted.id))


def _notes_file(submitted: Job) -> Path:
    return notes_file(Path(submitted.folder), _number(submitted.id))


def _number(job_id: str) -> str:
    return job_id.removeprefix(PREFIX)


def _own_folder() -> Path:
    return platformdirs.user_state_path("capsweep") / "slurm"
