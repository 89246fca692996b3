"""`capsweep run paper`: several shipped studies in turn, and then all their tables."""

import sys
from collections.abc import Callable
from pathlib import Path

import typer

from capsweep.executors.signals import stop_on_signals
from capsweep.formatting import show
from capsweep.messages import say
from capsweep.service.slurm.batch import run_and_requeue
from capsweep.sweep.request import Request
from capsweep.sweep.series import check_has_its_sets, dry_run_of_all, requests_of
from capsweep.tables.outputs import saved_table
from capsweep.tables.sources import load_source


def run_series(series: str, make: Callable[[str], Request], out: Path, dry_run: bool) -> None:
    """A study with failed runs does not hold up the next, but the exit status tells of it."""
    requests = requests_of(series, make)
    stop_on_signals(joined=requests[0].address is not None)
    if dry_run:
        for text in dry_run_of_all(requests):
            print(text, end="", flush=True)
        return

    check_has_its_sets(requests)
    has_failed = False
    for number, request in enumerate(requests, 1):
        say(f"Study {number} of {len(requests)}: {request.study.name}")
        if run_and_requeue(request).problems:
            has_failed = True

    for request in requests:
        table = saved_table(load_source(request.folder.path), "text")
        show(f"\n{request.study.name}\n\n{table}", sys.stdout)
    say(f"\nResults are in {out}, with a folder for each study.")
    if has_failed:
        raise typer.Exit(1)
