"""Commands on a machine: bench and doctor."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer


def bench_command(
    device: Annotated[
        str | None, typer.Option(metavar="D", help="cpu or cuda. Default: cuda, if there is one.")
    ] = None,
    runs: Annotated[
        int,
        typer.Option(
            min=2,
            metavar="N",
            help="Tiny runs to time the orchestration over; the table has 100 times as many.",
        ),
    ] = 100,
    only: Annotated[
        str | None,
        typer.Option(
            metavar="PARTS",
            help="Some of step, compiled, routing, targets, inference, scaling, augmentation, "
            "packing, orchestration, table and features, with commas between.",
        ),
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Time only these features: some of load, train, evaluate, attack, predict, "
            "export, mlflow, run, table and report, with commas between.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure a step beside the baselines, a run's orchestration, and each feature."""
    from capsweep.bench.suite import run_benchmarks
    from capsweep.bench.text import format_benchmarks

    parts = only.split(",") if only else ()
    groups = features.split(",") if features else ()
    metrics = run_benchmarks(device, runs, parts, features=groups)
    print(json.dumps(metrics, indent=2) + "\n" if as_json else format_benchmarks(metrics), end="")


def doctor_command(
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Check every node of a running Ray cluster.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for a bug report.")] = False,
) -> None:
    """Check what each node will train on, and by which path."""
    from capsweep.doctor.report import format_report, run_checks

    with redirect_stdout(sys.stderr):  # what libraries print must not spoil the JSON
        report = run_checks(address)
    print(json.dumps(report, indent=2) + "\n" if as_json else format_report(report), end="")
    if not report["ok"]:
        raise typer.Exit(1)
