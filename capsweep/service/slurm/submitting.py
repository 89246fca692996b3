"""Handing a submission to `sbatch`."""

import os
import shutil
import time
from contextlib import suppress

from capsweep.errors import InputError
from capsweep.executors.ray.allocation import commands
from capsweep.locks.files import file_lock
from capsweep.messages import say
from capsweep.service.job import Job, the_same
from capsweep.service.slurm import listing
from capsweep.service.slurm.batch_script import flags, script_text
from capsweep.service.slurm.notes import slurm_folder
from capsweep.service.slurm.partition import Partition, find_partitions
from capsweep.service.slurm.sizing import Options, size_for
from capsweep.service.submission import Submission

# Words in Slurm's reasons
_FULL = ("temporarily un", "queue full", "maxsubmit", "grpsubmit")
_WORTH_WAITING = ("not available", "busy")  # as when nodes are down, or a partition is


def script(submission: Submission, options: Options) -> str:
    """The study is frozen for it, so that `sbatch` takes the script as it is, or edited."""
    partitions: list[Partition] = []
    if shutil.which("sinfo"):
        with suppress(commands.SlurmError):  # a script can be written without a cluster
            partitions = _partitions(options)
    arguments = _flags(submission, options, partitions)
    return script_text(arguments, _freeze(submission))


def submit(submission: Submission, options: Options) -> str:
    """Returns the id, which is that of the same study if it is queued or running."""
    commands.find("sbatch")
    arguments = _flags(submission, options, _partitions(options))
    with file_lock(slurm_folder(submission.folder) / "submit.lock"):
        earlier = the_same(listing.ask_for_jobs(), submission.folder, submission.digest)
        if earlier:
            say(f"The same study is {earlier.state} already, as {earlier.id}")
            return earlier.id
        _try_out(arguments)
        text = script_text(arguments, _freeze(submission))
        # On the command line too, since variables such as SBATCH_PARTITION outrank a script.
        answer = _sbatch("--parsable", *arguments, script=text)
        job = Job(
            id=listing.PREFIX + answer.split()[-1].partition(";")[0],
            study=submission.study.name,
            state="queued",
            folder=str(submission.folder),
            submitted=time.time(),
            digest=submission.digest,
        )
        listing.remember(job)
    return job.id


def _partitions(options: Options) -> list[Partition]:
    return find_partitions(options.partition or os.environ.get("SBATCH_PARTITION"))


def _flags(submission: Submission, options: Options, partitions: list[Partition]) -> list[str]:
    return flags(submission.folder, options, size_for(submission.study, options, partitions))


def _freeze(submission: Submission) -> list[str]:
    slurm_folder(submission.folder).mkdir(parents=True, exist_ok=True)  # Slurm would not
    return submission.freeze(submission.frozen_folder)


def _try_out(arguments: list[str]) -> None:
    """With a full queue, `sbatch` itself would go on trying for minutes."""
    try:
        _sbatch("--test-only", *arguments, script="#!/bin/sh\n")
    except InputError as error:
        if not _mentions(str(error), _WORTH_WAITING):
            raise


def _sbatch(*arguments: str, script: str) -> str:
    try:
        return commands.call("sbatch", *arguments, given=script)
    except commands.SlurmError as error:
        if _mentions(error.reason, _FULL):
            raise InputError(
                f"Slurm's queue is full, or you have as many jobs as you may ({error.reason}). "
                "Submit again when one has ended"
            ) from None
        raise InputError(f"Slurm refuses the job: {error.reason}") from None


def _mentions(text: str, words: tuple[str, ...]) -> bool:
    return any(word in text.lower() for word in words)
