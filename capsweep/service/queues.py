"""Finding a job in whichever queue has it, and what can be done with it there."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.errors import InputError, did_you_mean
from capsweep.messages import say
from capsweep.records.folder import StudyFolder
from capsweep.service import background, receipts, slurm
from capsweep.service.copying import arriving, copy_study
from capsweep.service.job import Job
from capsweep.sweep.status import status_if_begun

if TYPE_CHECKING:
    from capsweep.service.ray_queue import RayQueue


def cluster(given: str | None) -> str | None:
    """`--address`, else Ray's own variables. `None` is this machine."""
    address = given or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS")
    return None if not address or address == "local" else address


def all_jobs(address: str | None) -> list[Job]:
    """A cluster's or else this user's: here, in Slurm, and wherever they were sent from here."""
    if address:
        jobs = _connect(address).jobs()
    else:
        jobs = [*background_jobs(), *slurm.jobs(), *_jobs_sent_away()]
    return sorted(jobs, key=lambda job: (job.submitted or 0, job.id))


def background_jobs() -> list[Job]:
    """Those of the Ray that is running, and of earlier ones."""
    live = []
    with suppress(InputError):  # it may be ending just now
        queue = _background_queue()
        live = queue.jobs() if queue else []
    jobs = {job.id: job for job in live}
    for receipt in receipts.every():
        if receipt.address is None and receipt.job.id not in jobs:
            jobs[receipt.job.id] = _without_its_ray(receipt.job)
    return list(jobs.values())


@dataclass(frozen=True)
class Found:
    """Without a `queue`, the job is Slurm's, or its background Ray has ended."""

    job: Job
    queue: "RayQueue | None" = None

    def logs(self, follow: bool) -> Iterator[str]:
        if self.queue and self.queue.find(self.job.id) is None:
            raise InputError(f"the Ray of {self.job.id} has been restarted, and has lost its log")
        if self.queue:
            return self.queue.logs(self.job.id, follow)
        if slurm.owns(self.job.id):
            return slurm.logs(self.job.id, follow)
        return iter([receipts.saved_log(self.job.id)])

    def stop(self) -> Job:
        if self.job.ended:
            return self.job
        if self.queue:
            return self.queue.stop(self.job.id)
        slurm.stop(self.job.id)
        return slurm.job(self.job.id)

    def status(self) -> str:
        """Of its study, if that has begun."""
        if self.queue and self.queue.address:
            from capsweep.service import far

            return "" if self.job.state == "queued" else far.status(self.queue.api, self.job.folder)
        return status_if_begun(StudyFolder(Path(self.job.folder)))

    def fetch(self, out: Path) -> Path:
        """Returns the study's folder in `out`."""
        name = Path(self.job.folder).name
        if name in ("", ".."):
            raise InputError(f"{self.job.id} names no folder of results")
        target = out / name
        if self.queue and self.queue.address:
            from capsweep.service import far

            with arriving(target) as copy:
                far.download(self.queue.api, self.job.folder, copy)
            return target
        source = Path(self.job.folder)
        if not StudyFolder(source).exists():
            raise InputError(f"{self.job.id} is {self.job.state}, and {source} has no results")
        if target.resolve().is_relative_to(source.resolve()) and not _is_same(source, target):
            raise InputError(f"{out} lies inside the study's own folder. Choose another --out")
        if not _is_same(source, target):
            with arriving(target) as copy:
                copy_study(source, copy)
        return target


def find(id: str, given: str | None) -> Found:
    """Raises `InputError`. A job that was sent from here needs no address."""
    receipt = receipts.find(id)
    if receipt is None and slurm.owns(id):
        return Found(slurm.job(id))
    if receipt and receipt.address is None:
        with suppress(InputError):
            queue = _background_queue()
            if queue:
                return Found(queue.job(id), queue)
        return Found(_without_its_ray(receipt.job))
    address = given or (receipt.address if receipt else cluster(None))
    if address is None:
        hint = did_you_mean(id, [receipt.job.id for receipt in receipts.every()])
        advice = hint or "`capsweep jobs` lists them; for another's, give --address"
        raise InputError(f"there is no job {id}. {advice}")
    queue = _connect(address)
    if receipt and queue.find(id) is None:  # Ray was restarted, but the folder is still there
        return Found(_without_its_ray(receipt.job), queue)
    return Found(queue.job(id), queue)


def later_in_its_folder(job: Job) -> Job | None:
    """The last job that was sent from here to the same folder, if that was another one."""
    own = receipts.find(job.id)
    address = own.address if own else None
    known = [receipt.job for receipt in receipts.every() if receipt.address == address]
    if slurm.owns(job.id):
        known += slurm.jobs()
    in_the_folder = [other for other in known if other.folder == job.folder]
    last = max(in_the_folder, key=lambda other: other.submitted or 0, default=job)
    return last if (last.submitted or 0) > (job.submitted or 0) else None


def unfinished_in(folder: Path) -> Job | None:
    """The job that has this folder of this machine."""
    for job in [*background_jobs(), *slurm.jobs()]:
        if not job.ended and _is_same(Path(job.folder), folder):
            return job
    return None


def _jobs_sent_away() -> list[Job]:
    """A cluster is asked only while it has a job that was unfinished when last heard of."""
    by_address: dict[str, list[Job]] = {}
    for receipt in receipts.every():
        if receipt.address:
            by_address.setdefault(receipt.address, []).append(receipt.job)
    jobs = []
    for address, known in by_address.items():
        jobs += known if all(job.ended for job in known) else _asked_again(address, known)
    return jobs


def _asked_again(address: str, known: list[Job]) -> list[Job]:
    try:
        live = {job.id: job for job in _connect(address).jobs()}
    except InputError as error:
        say(f"Warning: {error}")
        return [job if job.ended else replace(job, message="when last heard of") for job in known]
    jobs = [live.get(job.id) or _without_its_ray(job) for job in known]
    for job in jobs:
        receipts.keep(job, address)
    return jobs


def _without_its_ray(job: Job) -> Job:
    if job.ended:
        return job
    return replace(job, state="failed", message="its Ray ended first. Submit it again to go on")


def _background_queue() -> "RayQueue | None":
    ray = background.running()
    return _connect(ray.url, ray.token) if ray else None


def _connect(address: str, token: str | None = None) -> "RayQueue":
    """Only the background Ray has a `token` of its own."""
    from capsweep.executors.ray.jobs_api import JobsApi  # Ray takes a second to import
    from capsweep.service.ray_queue import RayQueue

    return RayQueue(JobsApi(address, token), None if token else address)


def _is_same(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve()
