"""The commands table and report."""

import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from capsweep.cli.arguments import Trust, sources_and_choices

LayoutFile = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Use this file's table section in place of the saved one."),
]
CHOICES = """\b
Choices, which a study saves under table:
  rows=model.name,model.widths   what labels a row
  columns=data.train_size        pivot a setting, or study, into columns
  metrics=test_error,params      the metrics to show
  accuracy=true                  accuracies in place of errors
  where.model.name=cnn,em        filter; also where.params.max=200000
  sort=test_error                sort; -test_error for the highest first
  baseline=cnn                   add differences, intervals and p-values
  spread=interval                ± is half the t interval, not the deviation
  spread=bootstrap               intervals over test images or objects too
  "labels.cnn=Plain CNN"         other text for a row, a heading or a value
  "caption=Error on pets"        the caption's opening
  label=tab:main                 for LaTeX's \\ref
  math=true                      $...$ in labels is LaTeX's mathematics
  digits=1  bold=none            decimals, and no bold
  table=none                     leave the saved choices aside
Rows quoted from papers go in the study file, under table.published."""


class FormatOption(StrEnum):
    text = "text"
    md = "md"
    csv = "csv"
    latex = "latex"
    json = "json"


def table_command(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR|KEY=VALUE",
            help="Study folders, runs.csv files or mlflow:NAME, then any of the choices below.",
        ),
    ],
    format_: Annotated[FormatOption, typer.Option("--format")] = FormatOption.text,
    layout: LayoutFile = None,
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
    if format_ != FormatOption.text and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # bound for a file

    from capsweep.tables.request import table_text
    from capsweep.tables.sources import load_source

    sources = [load_source(path, tracking_uri) for path in paths]
    print(table_text(sources, format_, given, layout, warn=True), end="")


def report_command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Choices for its table. Rows that where leaves out are not drawn either.",
            show_default=False,
        ),
    ] = None,
    layout: LayoutFile = None,
    trust: Trust = False,
) -> None:
    """Write report.html, and each of its figures as PDF and PNG."""
    from capsweep.study.table_settings import choice_arguments

    given = choice_arguments(overrides or [])

    from capsweep.report.page import write_report

    print(write_report(folder, given, layout, trust))
