"""The command line: parses arguments, calls the library, prints."""

import csv
import errno
import gc
import io
import json
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from capsweep.cli.arguments import (
    check_flags,
    check_model_is_first,
    sources_and_choices,
    study_and_overrides,
)
from capsweep.errors import InputError

app = typer.Typer(
    help="Capsule-network searches, from one study file to a seed-averaged table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder of all results.")]
Layout = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Use this file's table section in place of the saved one."),
]
_CHOICES = """\b
Choices, which a study saves under table:
  rows=model.name,model.widths   what labels a row
  columns=data.train_size        pivot a setting, or study, into columns
  metrics=test_error,params      the figures to show
  accuracy=true                  accuracies in place of errors
  where.model.name=cnn,em        filter; also where.params.max=200000
  sort=test_error                sort; -test_error for the highest first
  baseline=cnn                   add differences, intervals and p-values
  spread=interval                ± is half the t interval, not the deviation
  "labels.cnn=Plain CNN"         other text for a row, a heading or a value
  "caption=Error on pets"        the caption's opening
  label=tab:main                 for LaTeX's \\ref
  digits=1  bold=none            decimals, and no bold
  table=none                     leave the saved choices aside
Rows quoted from papers go in the study file, under table.published."""


class Format(StrEnum):
    text = "text"
    md = "md"
    csv = "csv"
    latex = "latex"
    json = "json"


@app.command()
def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY] [KEY=VALUE]...",
            help="A study file or a shipped study's name (default: $CAPSWEEP_STUDY, else "
            "quickstart), then overrides such as seeds=5 or model.widths=32,8,8,8.",
            show_default=False,
        ),
    ] = None,
    out: Out = Path("results"),
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Join a running Ray cluster.")
    ] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URI", help="Also keep results at s3://bucket/prefix.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Count the runs and estimate their time; save nothing."),
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Set earlier results aside.")] = False,
    no_test: Annotated[bool, typer.Option("--no-test", help="Leave the test set unseen.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Train here, without Ray.")] = False,
) -> None:
    """Run a study, or resume it, then print its table."""
    from capsweep.sweep.request import make_request

    study, overrides = study_and_overrides(arguments or [])
    request = make_request(study, overrides, out, address, storage, fresh, not no_test, debug)
    for stop in (signal.SIGINT, signal.SIGTERM):  # a pre-emption stops a study as Ctrl-C does
        signal.signal(stop, signal.default_int_handler)
    if request.address and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a sweep outlives the laptop's connection
    try:
        if dry_run:
            from capsweep.sweep.dry_run import forecast

            print(forecast(request), end="")
            return

        from capsweep.sweep.driver import run_study

        results = run_study(request)
    except KeyboardInterrupt:
        command = "The same command without --fresh" if fresh else "The same command"
        print(f"Interrupted. {command} goes on from here.", file=sys.stderr, flush=True)
        os._exit(130)  # all is saved; finalising Python under a busy MLflow thread can crash

    from capsweep.records.folder import StudyFolder
    from capsweep.sweep.status import leading_trials

    print(leading_trials(StudyFolder(results.folder)), end="")
    _print_saved_table(results.folder)
    browse = shlex.join(
        ["capsweep", "ui", *([] if out == Path("results") else ["--out", str(out)])]
    )
    shown = out / results.folder.name
    print(
        f"\nResults are in {shown}. To browse them: {browse}\n"
        f"For figures: {shlex.join(['capsweep', 'report', str(shown)])}",
        file=sys.stderr,
    )
    if results.problems:
        raise typer.Exit(1)


def _print_saved_table(folder: Path) -> None:
    from capsweep.tables.outputs import saved_table
    from capsweep.tables.range_edges import edge_warnings
    from capsweep.tables.sources import load_source

    source = load_source(folder)
    print(saved_table(source, "text"), end="", flush=True)
    for warning in edge_warnings(source):
        print(f"Warning: {warning}", file=sys.stderr)


def _say(line: str) -> None:
    print(line, file=sys.stderr)


@app.command("list")
def list_() -> None:
    """List the shipped studies, models and data sets."""
    from capsweep.data.catalog import DATA_SETS
    from capsweep.models.catalog import MODELS
    from capsweep.study.shipped import shipped_studies, summary

    sections = {
        "Studies": {name: summary(path) for name, path in shipped_studies().items()},
        "Models": {name: model.summary for name, model in MODELS.items()},
        "Data sets": {name: data.summary for name, data in DATA_SETS.items()},
    }
    width = max(len(name) for section in sections.values() for name in section)
    for title, section in sections.items():
        print(title, *(f"  {name:{width}}  {text}" for name, text in section.items()), sep="\n")


@app.command()
def status(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.")],
) -> None:
    """Show the progress of a running or stopped study."""
    from capsweep.records.folder import StudyFolder
    from capsweep.sweep import status as summary

    print(summary.status(StudyFolder(folder)), end="")


@app.command(epilog=_CHOICES)
def table(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR|KEY=VALUE",
            help="Study folders, runs.csv files or mlflow:NAME, then any of the choices below.",
        ),
    ],
    format_: Annotated[Format, typer.Option("--format")] = Format.text,
    layout: Layout = None,
    tracking_uri: Annotated[
        str | None,
        typer.Option(
            metavar="URI",
            help="For mlflow:NAME: a server, or a folder of results. Default: "
            "$MLFLOW_TRACKING_URI, else results.",
        ),
    ] = None,
) -> None:
    """Print the seed-averaged table."""
    from capsweep.study.table_settings import choice_arguments

    paths, choices = sources_and_choices(arguments)
    given = choice_arguments(choices)
    if format_ != Format.text and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # bound for a file
    with _without_collecting():
        from capsweep.tables.request import table_text
        from capsweep.tables.sources import load_source

        sources = [load_source(path, tracking_uri) for path in paths]
        print(table_text(sources, format_, given, layout, _say), end="")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A table's many small objects all stay in use, so looking for cycles only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or they would all be searched now, and again as Python exits
        gc.enable()


@app.command(epilog=_CHOICES)
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Choices for its table. Rows that where leaves out are not drawn either.",
            show_default=False,
        ),
    ] = None,
    layout: Layout = None,
) -> None:
    """Write report.html, and each of its figures as PDF and PNG."""
    from capsweep.study.table_settings import choice_arguments

    given = choice_arguments(overrides or [])

    from capsweep.report.page import write_report

    print(write_report(folder, given, layout, _say))


@app.command("eval")
def eval_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Test sets, such as data.tests=affnist or data.tests.new.path=my/images.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Score the saved final models on further test sets, and add the columns."""
    from capsweep.sweep.rescoring import rescore

    results = rescore(folder, overrides or [])

    from capsweep.tables.formats import FORMATS

    print(FORMATS["text"](results.table), end="")  # plain, so that the new columns are in it


@app.command()
def predict(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A checkpoint, or a study's folder for its best."),
    ],
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Pictures, folders, .zip, .npy or .npz."),
    ],
    samples: Annotated[
        int | None,
        typer.Option(min=0, max=10_000, metavar="T", help="Average T draws from the posterior."),
    ] = None,
) -> None:
    """Print each input's class, confidence and entropy as CSV."""
    check_model_is_first(model, inputs)

    from capsweep.api import load_model
    from capsweep.evaluation import prediction
    from capsweep.evaluation.inference import can_sample
    from capsweep.records.folder import StudyFolder
    from capsweep.tables.frames import guarded

    classifier, problems = load_model(model), list[str]()
    if model.is_dir() and len(StudyFolder(model).manifest().variants) > 1:
        run = StudyFolder(model).best_run()
        _say(f"Using {run.variant}, seed {run.seed}, which is best on validation.")
    if samples and not can_sample(classifier.net):
        print("Warning: this model has no posterior, so --samples changes nothing", file=sys.stderr)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(prediction.Prediction._fields)
    images = prediction.read_inputs(classifier, inputs, problems)
    for name, label, *figures in prediction.predict(classifier, images, samples):
        writer.writerow([guarded(name), guarded(label), *(f"{value:.6g}" for value in figures)])
    if problems:
        raise InputError("these inputs have no prediction:\n  " + "\n  ".join(problems))


@app.command()
def data(
    given: Annotated[
        str,
        typer.Argument(metavar="NAME_OR_PATH", help="A named set, your images, or a study file."),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings under data.", show_default=False),
    ] = None,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to save the contact sheet, a PNG.")
    ] = None,
) -> None:
    """Fetch or check a data set, and summarise it."""
    from capsweep.cli.data_request import data_request

    request = data_request(given, overrides or [])

    from capsweep.data.overview import overview
    from capsweep.files import write_atomically
    from capsweep.records.record import file_name

    text, picture, warnings = overview(*request)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(text, end="")
    if sheet is None:  # not here, where it could land among the very images
        name = file_name(Path(given).absolute().stem)
        sheet = platformdirs.user_cache_path("capsweep") / "sheets" / f"{name}.png"
    sheet.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(sheet, picture)
    print(f"Contact sheet: {sheet}")


@app.command()
def ui(
    out: Out = Path("results"),
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 5000,
) -> None:
    """Serve MLflow's UI over the results, on loopback."""
    from capsweep.records.mlflow.ui import serve

    serve(out.expanduser().resolve(), port)


@app.command()
def bench(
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
            help="Some of step, compiled, routing, targets, inference, scaling, packing, "
            "orchestration and table, with commas between.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure step time and memory beside the baselines, and the orchestration of a run."""
    from capsweep.bench.suite import run_benchmarks
    from capsweep.bench.text import as_text

    figures = run_benchmarks(device, runs, only.split(",") if only else ())
    print(json.dumps(figures, indent=2) + "\n" if as_json else as_text(figures), end="")


@app.command()
def doctor(
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Check every node of a running Ray cluster.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for a bug report.")] = False,
) -> None:
    """Check what each node will train on, and by which path."""
    from capsweep.doctor.report import as_text, diagnose

    with redirect_stdout(sys.stderr):  # what libraries print must not spoil the JSON
        report = diagnose(address, _say)
    print(json.dumps(report, indent=2) + "\n" if as_json else as_text(report), end="")
    if not report["ok"]:
        raise typer.Exit(1)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit status: 0 success, 1 a final run or a search failed, 2 bad input, 130 interrupted."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        check_flags(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="capsweep")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EFBIG):
            raise
        print(
            f"error: cannot write {error.filename or 'results'}: {error.strerror}. "
            "Finished runs are kept; mend that and run the same command again.",
            file=sys.stderr,
        )
        sys.exit(2)
