"""The studies among a Ray cluster's jobs."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from capsweep.errors import InputError
from capsweep.executors.ray.jobs_api import JobsApi, RayJob, TakenError
from capsweep.formatting import one_line
from capsweep.messages import say
from capsweep.service import receipts
from capsweep.service.job import Job, State, the_same

POLL_SECONDS = 0.5
STOP_SECONDS = 120  # for a study to save and to end its MLflow runs; Ray would allow 3
_MOST_JOBS = "16"  # each has a driver on the head, with its data in memory
_STUDY, _FOLDER, _DIGEST = "capsweep.study", "capsweep.folder", "capsweep.digest"
_STATES: dict[str, State] = {
    "PENDING": "queued",
    "RUNNING": "running",
    "SUCCEEDED": "done",
    "FAILED": "failed",
    "STOPPED": "stopped",
}


class RayQueue:
    """`address` is `None` for the background Ray."""

    def __init__(self, api: JobsApi, address: str | None) -> None:
        self.api = api
        self.address = address

    def submit(self, wish: Job, send: Callable[[str, dict[str, str]], None]) -> str:
        """`send` submits under an id and with labels. Returns the id of the study's job.

        Two who submit at once choose the same id, and Ray takes only the first.
        """
        labels = {_STUDY: wish.study, _FOLDER: wish.folder, _DIGEST: wish.digest}
        taken: set[str] = set()
        while True:
            jobs = self.jobs()
            same = the_same(jobs, wish.folder, wish.digest)
            if same:
                receipts.keep(same, self.address)
                say(f"{same.study} is {same.state} already, so it is not queued again")
                return same.id
            _check_there_is_room(jobs)
            id = self._new_id(wish, taken | {job.id for job in jobs})
            taken.add(id)
            with suppress(TakenError):
                send(id, labels)
                receipts.keep(self.job(id), self.address)
                return id

    def jobs(self) -> list[Job]:
        return [_job(found) for found in self.api.jobs() if _STUDY in found.labels]

    def find(self, id: str) -> Job | None:
        found = self.api.job(id)
        return _job(found) if found and _STUDY in found.labels else None

    def job(self, id: str) -> Job:
        job = self.find(id)
        if job is None:
            raise InputError(f"{self.api.address} has no job {id}. `capsweep jobs` lists them")
        return job

    def logs(self, id: str, follow: bool) -> Iterator[str]:
        shown = 0
        while True:
            is_the_last = not follow or self.job(id).ended
            text = self.api.logs(id)
            yield text[shown:]
            shown = len(text)
            if is_the_last:
                return
            time.sleep(2 * POLL_SECONDS)

    def stop(self, id: str) -> Job:
        """Waits until the study has saved, so that it can be submitted again at once."""
        deadline = time.monotonic() + 2 * STOP_SECONDS
        while True:
            self.api.stop(id)  # again each time, since Ray drops it until the job has begun
            job = self.job(id)
            if job.ended:
                receipts.keep(job, self.address)
                return job
            if time.monotonic() > deadline:
                raise InputError(f"{id} has been told to stop, but is still {job.state}")
            time.sleep(POLL_SECONDS)

    def _new_id(self, wish: Job, taken: set[str]) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "-", wish.study).strip("-")[:40] or "study"
        place = f"{self.api.session} {wish.folder}".encode(errors="replace")
        mark = hashlib.sha256(place).hexdigest()[:6]
        id = f"{name}-r{mark}"
        number = 1
        while id in taken:
            number += 1
            id = f"{name}-r{mark}-{number}"
        return id


def _check_there_is_room(jobs: list[Job]) -> None:
    most = os.environ.get("CAPSWEEP_MAX_JOBS", _MOST_JOBS)
    if not most.isdecimal():
        raise InputError(f"CAPSWEEP_MAX_JOBS is {most!r}, not a whole number")
    unfinished = sum(not job.ended for job in jobs)
    if unfinished >= int(most):
        raise InputError(
            f"the queue is full: it has {unfinished} unfinished, and each study takes memory on "
            "the head. Wait for one, stop one, or raise CAPSWEEP_MAX_JOBS"
        )


def _job(found: RayJob) -> Job:
    state = _STATES[found.status]
    return Job(
        id=found.id,
        study=found.labels[_STUDY],
        state=state,
        folder=found.labels.get(_FOLDER, ""),
        submitted=found.submitted,
        message=_cause(found.message) if state == "failed" else "",
        digest=found.labels.get(_DIGEST, ""),
    )


def _cause(message: str) -> str:
    """Ray's message ends with the last lines of the log."""
    lines = message.strip().splitlines() or [""]
    errors = [line for line in lines if line.startswith("error: ")]
    if errors:
        return one_line(errors[-1].removeprefix("error: "), 300)
    if "Results are in" in message:
        return "some runs failed; the log says why"
    return one_line(lines[-1], 300)
