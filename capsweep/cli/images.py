"""Commands on images: data and predict."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from capsweep.cli.arguments import Seed, Trust, Variant, check_model_is_first
from capsweep.errors import InputError
from capsweep.files import file_name, write_atomically
from capsweep.messages import say


def predict_command(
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
    variant: Variant = None,
    seed: Seed = None,
    trust: Trust = False,
) -> None:
    """Print each input's class, confidence and entropy as CSV."""
    check_model_is_first(model, inputs)

    from capsweep.evaluation import prediction
    from capsweep.evaluation.classifier import load_classifier
    from capsweep.evaluation.inference import can_sample
    from capsweep.metrics import MAIN
    from capsweep.records.folder import StudyFolder
    from capsweep.tables.frames import escape_formula

    classifier = load_classifier(model, variant, seed, trust)
    if model.is_dir() and len(StudyFolder(model).manifest().variants) > 1:
        run = StudyFolder(model).best_run(variant, seed)
        why = "which is best on validation"
        if MAIN not in run.metrics():
            why = (
                "the first, as refitted runs have no validation error. For another, give its "
                f"checkpoint in {StudyFolder(model).checkpoint(run).parent}"
            )
        say(f"Using {run.variant}, seed {run.seed}, {why}.")
    if samples and not can_sample(classifier.net):
        raise InputError("this model has no posterior, so --samples has nothing to draw")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(prediction.Prediction._fields)
    problems: list[str] = []
    images = prediction.read_inputs(classifier, inputs, problems)
    for name, label, *metrics in prediction.predict(classifier, images, samples):
        numbers = [f"{value:.6g}" for value in metrics]
        writer.writerow([escape_formula(name), escape_formula(label), *numbers])
    if problems:
        raise InputError("these inputs have no prediction:\n  " + "\n  ".join(problems))


def data_command(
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

    text, picture, warnings = overview(*request)
    for warning in warnings:
        say(f"Warning: {warning}")
    print(text, end="")
    if sheet is None:  # not here, where it could land among the very images
        name = file_name(Path(given).absolute().stem)
        sheet = platformdirs.user_cache_path("capsweep") / "sheets" / f"{name}.png"
    sheet.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(sheet, picture)
    print(f"Contact sheet: {sheet}")
