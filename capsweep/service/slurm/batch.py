"""Running a study in a batch job, which requeues itself when Slurm takes its nodes away.

A thread asks Slurm how the job stands, so this needs nothing of the job's script. Slurm's own
warning reaches only the script's shell or only its steps, and comes up to a minute early.
"""

import math
import os
import select
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace

from capsweep.errors import InputError
from capsweep.executors.ray.allocation import commands, given
from capsweep.executors.signals import stop_once_on_sigterm
from capsweep.messages import say
from capsweep.records.folder import StudyFolder
from capsweep.results import Results
from capsweep.service.job import State
from capsweep.service.slurm import durations
from capsweep.service.slurm.notes import Notes, notes_file
from capsweep.sweep.request import Request

MOST_IDLE_STARTS = 3

_MARGIN_SECONDS = 120  # before the limit, or a quarter of a short one
_CHECK_SECONDS = 60
_COLUMNS = (
    *("State", "Reason", "BatchFlag", "Requeue"),
    *("StartTime", "PreemptTime", "TimeLeft", "TimeLimit"),
)
_TIME_IS_UP = "The job's time is up"
_PREEMPTED = "The job is pre-empted"
_SIGNALLED = "The job got SIGUSR1"


def run_and_requeue(request: Request) -> Results:
    """`run_study` for the command. Outside a batch job it adds nothing."""
    if given.is_a_spare_copy():
        sys.exit(0)
    standing = _look() if given.in_a_job() else None
    if standing is None or not standing.is_batch:
        return _run(request)

    start = _Start(request.folder, standing)
    request = replace(request, fresh=request.fresh and start.has_yet_to_set_aside())
    try:
        start.watch()
        results = _run(request)
    except BaseException as error:
        start.end_early(error)
        raise
    start.end("failed" if results.problems else "done", " ".join(results.problems[:1]))
    return results


def _run(request: Request) -> Results:
    from capsweep.sweep.driver import run_study

    return run_study(request)


@dataclass(frozen=True)
class _Standing:
    is_batch: bool
    may_requeue: bool
    is_ending: bool  # Slurm has begun to end its processes
    seconds_to_work: float
    why_leave: str | None


def _look() -> _Standing | None:
    """`None` if Slurm does not answer."""
    try:
        rows = commands.listing("squeue", _COLUMNS, "--states=all", f"--jobs={given.job_id()}")
    except InputError:
        return None
    if not rows:
        return None
    row = rows[0]
    is_ending = row["State"] == "COMPLETING"
    seconds_to_work = _seconds_to_work(row["TimeLeft"], row["TimeLimit"])
    why_leave = None
    if row["PreemptTime"][:1].isdigit() and row["PreemptTime"] >= row["StartTime"]:
        why_leave = _PREEMPTED
    elif (is_ending and row["Reason"] == "TimeLimit") or (seconds_to_work <= 0 and not is_ending):
        why_leave = _TIME_IS_UP
    is_batch = row["BatchFlag"] != "0"
    return _Standing(is_batch, row["Requeue"] != "0", is_ending, seconds_to_work, why_leave)


def _seconds_to_work(left: str, limit: str) -> float:
    if left == "INVALID":  # past the limit
        return 0
    try:
        margin = min(_MARGIN_SECONDS, durations.seconds(limit) / 4)
        return durations.seconds(left) - margin
    except InputError:  # not set
        return math.inf


class _Start:
    """One of the times that Slurm starts the job."""

    def __init__(self, folder: StudyFolder, standing: _Standing) -> None:
        self._folder = folder
        self._may_requeue = standing.may_requeue
        self._file = notes_file(folder.path, given.job_id())
        is_restart = int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
        earlier = Notes.read(self._file) if is_restart else None
        self._notes = earlier or Notes(replaces=_id_of(folder))
        self._note(None)
        self._progress = _progress(folder)
        self._why_leave: str | None = None
        self._is_settled = False
        self._settling = threading.Lock()

    def has_yet_to_set_aside(self) -> bool:
        """`--fresh` must not throw away what the job's earlier starts have trained."""
        return _id_of(self._folder) == self._notes.replaces

    def watch(self) -> None:
        """Signals reach the thread by a pipe, since Ray Tune replaces the handler of SIGUSR1."""
        signals, writing_end = os.pipe()
        os.set_blocking(writing_end, False)
        signal.set_wakeup_fd(writing_end, warn_on_full_buffer=False)
        stop_once_on_sigterm()
        signal.signal(signal.SIGUSR1, lambda *_: None)
        threading.Thread(target=self._watch, args=[signals], name="Slurm", daemon=True).start()

    def end(self, outcome: State, message: str) -> None:
        with self._settling:
            self._is_settled = True
            self._note(outcome, message)

    def end_early(self, error: BaseException) -> None:
        """Any error may come of Slurm's signal to Ray's processes."""
        standing = _look()
        if standing and standing.is_ending:
            self._settle(standing.why_leave, is_ending=True)
        else:
            why_leave = standing.why_leave if standing else None
            self._settle(self._why_leave or why_leave, is_ending=False)
        if self._notes.outcome == "failed":
            raise InputError(self._notes.message)
        if self._notes.outcome is None:
            is_stopped = isinstance(error, KeyboardInterrupt) or (standing and standing.is_ending)
            self._note("stopped" if is_stopped else "failed", str(error))

    def _watch(self, signals: int) -> None:
        """Once Slurm ends the job, it requeues at once: the study may not get to end in order."""
        while not self._is_settled:
            standing = _look()
            pause: float = _CHECK_SECONDS
            if standing and standing.is_ending:
                self._settle(standing.why_leave, is_ending=True)
            elif standing and standing.why_leave:
                self._stop(standing.why_leave)
            elif standing:
                pause = min(pause, standing.seconds_to_work)
            was_signalled = select.select([signals], [], [], pause)[0]
            if was_signalled and signal.SIGUSR1 in os.read(signals, 256):
                self._stop(_SIGNALLED)

    def _stop(self, why: str) -> None:
        if self._why_leave is None and not self._is_settled:
            self._why_leave = why
            os.kill(os.getpid(), signal.SIGTERM)

    def _settle(self, why_leave: str | None, is_ending: bool) -> None:
        with self._settling:
            if self._is_settled:
                return
            self._is_settled = True
            if why_leave is None:
                return
            refusal = self._why_not_requeue(why_leave)
            if refusal is None:
                self._note("queued", why_leave)
                say(f"{why_leave}, so it goes back to the queue")
                refusal = _requeue(is_ending)
            if refusal is not None:
                self._note("failed", f"{why_leave}, {refusal}. Submitting it again resumes it")

    def _why_not_requeue(self, why_leave: str) -> str | None:
        if not self._may_requeue:
            return "and it may not be requeued"
        if _progress(self._folder) != self._progress:
            self._notes.idle_starts = 0
        elif why_leave == _TIME_IS_UP:
            self._notes.idle_starts += 1
        if self._notes.idle_starts >= MOST_IDLE_STARTS:
            return f"and no epoch has ended in {MOST_IDLE_STARTS} starts, so it needs more --time"
        return None

    def _note(self, outcome: State | None, message: str = "") -> None:
        self._notes.outcome = outcome
        self._notes.message = message
        with suppress(OSError):  # the study itself reports a folder that cannot be written
            self._notes.write(self._file)


def _requeue(is_ending: bool) -> str | None:
    """Returns what went wrong. `Incomplete` keeps a job that was just cancelled from returning."""
    condition = [] if is_ending else ["Incomplete"]
    try:
        commands.call("scontrol", "requeue", *condition, given.job_id())
    except commands.SlurmError as error:
        if "pending" not in error.reason:  # else Slurm has requeued it already
            return f"and Slurm did not requeue it ({error.reason})"
    return None


def _id_of(folder: StudyFolder) -> str | None:
    try:
        return folder.manifest().id
    except InputError:
        return None


def _progress(folder: StudyFolder) -> tuple[str | None, int]:
    """Changes with every epoch and every score that is saved."""
    try:
        records = folder.records()
    except (InputError, OSError):
        records = []
    saved = sum(len(record.history) + len(record.scores) for record in records)
    return (_id_of(folder) if saved else None, saved)
