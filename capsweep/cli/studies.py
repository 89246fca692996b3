"""Commands on a study: run, list, eval and ui."""

import itertools
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from capsweep.cli.arguments import Out, Trust, study_and_overrides
from capsweep.executors.signals import stop_on_signals
from capsweep.formatting import show
from capsweep.messages import say

_DEFAULT_OUT = Path("results")


def run_command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY] [KEY=VALUE]...",
            help="A study file or a shipped study's name (default: $CAPSWEEP_STUDY, else "
            "quickstart), then overrides such as seeds=5 or model.widths=32,8,8,8.",
            show_default=False,
        ),
    ] = None,
    out: Out = _DEFAULT_OUT,
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Join a running Ray cluster.")
    ] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URI", help="Also keep results at s3://bucket/prefix.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show the runs to keep and train; save nothing."),
    ] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Set earlier results aside, and reuse no run.")
    ] = False,
    no_test: Annotated[bool, typer.Option("--no-test", help="Leave the test set unseen.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Train here, without Ray.")] = False,
    trust: Trust = False,
) -> None:
    """Run a study, or resume it, then print its table."""
    from capsweep.study.shipped import is_series
    from capsweep.sweep.request import Request, make_request

    study, overrides = study_and_overrides(arguments or [])

    def request_for(name: str | None) -> Request:
        return make_request(
            name, overrides, out, address, storage, fresh, not no_test, debug, trust
        )

    if study and is_series(study):
        from capsweep.cli.series import run_series

        try:
            run_series(study, request_for, out, dry_run)
        except KeyboardInterrupt:
            _end_interrupted(fresh)
        return

    request = request_for(study)
    stop_on_signals(joined=request.address is not None)
    try:
        if dry_run:
            from capsweep.sweep.dry_run import dry_run as estimate

            print(estimate(request).text, end="")
            return

        from capsweep.service.slurm.batch import run_and_requeue

        results = run_and_requeue(request)
    except KeyboardInterrupt:
        _end_interrupted(fresh)

    from capsweep.records.folder import StudyFolder
    from capsweep.sweep.status import leading_trials

    show(leading_trials(StudyFolder(results.folder)), sys.stdout)
    out_flag = [] if out == _DEFAULT_OUT else ["--out", str(out)]
    flags = list(out_flag)  # for a suggested command to repeat
    if address:
        flags += ["--address", address]
    if storage:
        flags += ["--storage", storage]
    if no_test:
        flags.append("--no-test")
    if debug:
        flags.append("--debug")
    _print_saved_table(results.folder, [study, *overrides] if study else overrides, flags)
    for answer in results.answers:
        say(answer)
    shown = out / results.folder.name
    if shown.expanduser().resolve() != results.folder.resolve():  # `run DIR` goes on in DIR
        shown = results.folder
        out_flag = [str(shown)]
    browse = shlex.join(["capsweep", "ui", *out_flag])
    say(
        f"\nResults are in {shown}. To browse them: {browse}\n"
        f"For figures: {shlex.join(['capsweep', 'report', str(shown)])}"
    )
    if results.problems:
        raise typer.Exit(1)


def _end_interrupted(fresh: bool) -> NoReturn:
    command = "The same command without --fresh" if fresh else "The same command"
    say(f"Interrupted. {command} goes on from here.")
    os._exit(130)  # all is saved; finalising Python under a busy MLflow thread can crash


def _print_saved_table(folder: Path, arguments: list[str], flags: list[str]) -> None:
    from capsweep.tables.outputs import saved_table
    from capsweep.tables.range_edges import edge_warnings
    from capsweep.tables.sources import load_source

    source = load_source(folder)
    show(saved_table(source, "text"), sys.stdout)
    for warning in edge_warnings(source, arguments, flags):
        say(f"Warning: {warning}")


def list_command() -> None:
    """List the shipped studies, models and data sets."""
    from capsweep.data.catalog import DATA_SETS
    from capsweep.models.catalog import LISTED
    from capsweep.study.shipped import summaries_by_group

    sections = {
        **summaries_by_group(),
        "Models": {name: model.summary for name, model in LISTED.items()},
        "Data sets": {name: data.summary for name, data in DATA_SETS.items()},
    }
    names = itertools.chain.from_iterable(sections.values())
    width = max(map(len, names))
    for title, section in sections.items():
        print(title)
        for name, text in section.items():
            print(f"  {name:{width}}  {text}")


def eval_command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Test sets or metrics, as in data.tests.noisy.noise=0.2 or metrics=routing.",
            show_default=False,
        ),
    ] = None,
    trust: Trust = False,
) -> None:
    """Score the saved final models on further test sets or metrics, and add the columns."""
    from capsweep.sweep.rescoring import rescore

    results = rescore(folder, overrides or [], trust)

    from capsweep.tables.outputs import table_with_every_column
    from capsweep.tables.sources import load_source

    print(table_with_every_column(load_source(results.folder)), end="")


def ui_command(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A study's folder, or a folder of them, as --out is."),
    ] = None,
    out: Out = _DEFAULT_OUT,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 5000,
) -> None:
    """Serve MLflow's UI over the results, on loopback."""
    from capsweep.sweep.browsing import browse

    browse((folder or out).expanduser().resolve(), port)
