"""Queueing a study: on the background Ray, on a cluster, or with Slurm."""

import json
import os
import shlex
import tempfile
from pathlib import Path

from capsweep.errors import InputError
from capsweep.executors.ray.jobs_api import JobsApi
from capsweep.records.folder import StudyFolder
from capsweep.service import background, far, receipts, slurm
from capsweep.service.job import Job, the_same
from capsweep.service.queues import background_jobs
from capsweep.service.ray_queue import STOP_SECONDS, RayQueue
from capsweep.service.submission import Order, Submission, check, check_for_a_cluster


def to_the_background(order: Order) -> str:
    """Returns the job's id, as the others do. Raises `InputError`."""
    submission = check(order, for_this_machine=True)
    _check_the_folder_is_free(submission, background_jobs(), slurm.jobs())
    command = submission.freeze(submission.frozen_folder)
    with background.kept_up() as ray:
        api = JobsApi(ray.url, ray.token)

        def send(id: str, labels: dict[str, str]) -> None:
            variables = receipts.write(id, ".env", json.dumps(dict(os.environ)))
            line = f"exec {shlex.join([*command, str(variables)])}"
            api.submit(id, line, labels, {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)})

        return RayQueue(api, None).submit(_wish(submission), send)


def to_a_cluster(order: Order, address: str) -> str:
    submission = check_for_a_cluster(order)
    api = JobsApi(address)
    with tempfile.TemporaryDirectory() as temporary:
        frozen = Path(temporary, "frozen")
        submission.freeze(frozen)

        def send(id: str, labels: dict[str, str]) -> None:
            far.send_study(api, id, labels, frozen)

        return RayQueue(api, address).submit(_wish(submission), send)


def to_slurm(order: Order, options: slurm.Options) -> str:
    submission = check(order)
    _check_the_folder_is_free(submission, slurm.jobs(), background_jobs())
    return slurm.submit(submission, options)


def _check_the_folder_is_free(submission: Submission, own: list[Job], other: list[Job]) -> None:
    """It is, too, if this very study has it in the queue that it is going to."""
    if the_same(own, submission.folder, submission.digest):
        return
    for job in other:
        if not job.ended and job.folder == str(submission.folder):
            raise InputError(f"{job.id} is {job.state} in {job.folder}. Stop it, or use name=OTHER")
    if StudyFolder(submission.folder).is_running():
        raise InputError(
            f"another capsweep is running in {submission.folder}. Wait for it, or use name=OTHER"
        )


def _wish(submission: Submission) -> Job:
    folder = str(submission.folder)
    return Job("", submission.study.name, "queued", folder, digest=submission.digest)
