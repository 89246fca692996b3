"""Commands on studies that outlive their terminal: submit, jobs, logs, status, stop and fetch."""

import json
import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from capsweep.cli.arguments import Out, Trust, study_and_overrides
from capsweep.errors import InputError
from capsweep.formatting import TextTable, show
from capsweep.messages import say

if TYPE_CHECKING:
    from capsweep.service.job import Job

_DEFAULT_OUT = Path("results")
_Address = Annotated[
    str | None,
    typer.Option(metavar="ADDR", help="A Ray cluster's dashboard, such as http://127.0.0.1:8265."),
]
_Id = Annotated[str, typer.Argument(metavar="ID", help="As `submit` and `jobs` print it.")]


def submit_command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY] [KEY=VALUE]...", help="As for `capsweep run`.", show_default=False
        ),
    ] = None,
    out: Annotated[
        Path,
        typer.Option("--out", metavar="DIR", help="The folder of all results, where it runs."),
    ] = _DEFAULT_OUT,
    address: _Address = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URI", help="Also keep results at s3://bucket/prefix.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Set earlier results aside, and reuse no run.")
    ] = False,
    no_test: Annotated[bool, typer.Option("--no-test", help="Leave the test set unseen.")] = False,
    trust: Trust = False,
    with_slurm: Annotated[bool, typer.Option("--slurm", help="Submit it with sbatch.")] = False,
    partition: Annotated[str | None, typer.Option(metavar="P", help="Slurm's partition.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="Slurm's nodes.")] = None,
    cpus: Annotated[int | None, typer.Option(min=1, metavar="N", help="For each node.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="For each node.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="T", help="Slurm's time limit, such as 4:00:00.")
    ] = None,
    only_print: Annotated[
        bool, typer.Option("--print", help="Show the batch script, and submit nothing.")
    ] = False,
) -> None:
    """Queue a study, print its id, and return. Without --address, it runs in the background."""
    of_slurm = {"partition": partition, "nodes": nodes, "cpus": cpus, "gpus": gpus, "time": time}
    for name, value in (of_slurm | {"print": only_print or None}).items():
        if value is not None and not with_slurm:
            raise InputError(f"--{name} goes with --slurm")
    if with_slurm and address:
        raise InputError("--slurm starts a Ray of its own, so it cannot go with --address")

    from capsweep.service import queues, slurm, submitting
    from capsweep.service.submission import Order, check

    study, overrides = study_and_overrides(arguments or [])
    order = Order(study, overrides, out, storage, fresh, not no_test, trust)
    cluster = queues.cluster(address)
    if with_slurm:
        options = slurm.Options(partition=partition, nodes=nodes, cpus=cpus, gpus=gpus, time=time)
        if only_print:
            print(slurm.script(check(order), options), end="")
            return
        id = submitting.to_slurm(order, options)
    elif cluster:
        id = submitting.to_a_cluster(order, cluster)
    else:
        id = submitting.to_the_background(order)
    print(id, flush=True)
    say(f"To follow it: capsweep logs {id} --follow")


def jobs_command(
    address: _Address = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the submitted studies."""
    from capsweep.service import queues
    from capsweep.sweep.status import moment

    jobs = queues.all_jobs(queues.cluster(address))
    if as_json:
        print(json.dumps([asdict(job) for job in jobs], indent=2))
        return
    if not jobs:
        say("There are no jobs. `capsweep submit STUDY` queues one")
        return
    header = ["id", "study", "state", "submitted", "results", "note"]
    rows = []
    for job in jobs:
        submitted = moment(job.submitted) if job.submitted else "-"
        rows.append([job.id, job.study, job.state, submitted, job.folder, job.message])
    show(TextTable(header, rows, names=len(header)).text(), sys.stdout)


def logs_command(
    id: _Id,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job ends.")
    ] = False,
    address: _Address = None,
) -> None:
    """Print a submitted study's output. Ctrl-C ends only this command."""
    from capsweep.service import queues

    for text in queues.find(id, address).logs(follow):
        print(text, end="", flush=True)


def status_command(
    what: Annotated[
        str | None,
        typer.Argument(
            metavar="[DIR or ID]",
            help="A study's folder, a folder of results, or a job.",
            show_default=False,
        ),
    ] = None,
    out: Out = _DEFAULT_OUT,
    address: _Address = None,
) -> None:
    """Show a study's progress, or a line for each study in a folder of results."""
    from capsweep.records.folder import StudyFolder
    from capsweep.sweep.status import is_starting, overview, status

    path = out.expanduser() if what is None else Path(what).expanduser()
    folder = StudyFolder(path)
    if what is not None and _is_an_id(what):
        from capsweep.service import queues

        found = queues.find(what, address)
        print(_line_on(found.job), flush=True)
        print(found.status(), end="")
    elif not path.exists() and not is_starting(folder):
        raise InputError(f"{path} is not a study's folder: it does not exist")
    elif path.is_dir() and not folder.state.is_dir() and not is_starting(folder):
        print(overview(path), end="")
    else:
        print(status(folder), end="")


def stop_command(
    what: Annotated[str, typer.Argument(metavar="ID or DIR", help="A job, or a study's folder.")],
    address: _Address = None,
) -> None:
    """Stop a study. What it has done is kept, and the command that started it resumes it."""
    from capsweep.records.folder import StudyFolder
    from capsweep.service import queues
    from capsweep.sweep.presence import interrupt

    id = what
    if not _is_an_id(what):
        folder = StudyFolder(Path(what).expanduser())
        job = queues.unfinished_in(folder.path)
        if job is None and folder.is_running():
            interrupt(folder)
            say(f"{what} is stopped")
            return
        if job is None:
            folder.manifest()
            say(f"{what} is not running")
            return
        id = job.id
    say(_line_on(queues.find(id, address).stop()))


def fetch_command(
    id: _Id,
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The folder to bring it to.")
    ] = _DEFAULT_OUT,
    address: _Address = None,
) -> None:
    """Bring a submitted study's folder here, finished or not, and print its path."""
    from capsweep.service import queues

    found = queues.find(id, address)
    folder = found.fetch(out.expanduser())
    later = queues.later_in_its_folder(found.job)
    if later:
        say(f"{later.id} came later, and is {later.state}. This is the folder as that has left it")
    elif found.job.state != "done":
        say(f"{_line_on(found.job)}. These are its results so far")
    print(folder, flush=True)
    say(f"For its table: {shlex.join(['capsweep', 'table', str(folder)])}")


def _is_an_id(word: str) -> bool:
    return os.sep not in word and not os.path.lexists(word)


def _line_on(job: "Job") -> str:
    return f"{job.id} is {job.state}" + (f": {job.message}" if job.message else "")
