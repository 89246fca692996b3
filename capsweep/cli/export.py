"""The command export."""

from pathlib import Path
from typing import Annotated

import typer

from capsweep.cli.arguments import Seed, Trust, Variant
from capsweep.errors import InputError
from capsweep.messages import say

_SUFFIXES = (".onnx", ".pt2")


def export_command(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A checkpoint, or a study's folder for its best."),
    ],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A name ending in .onnx or .pt2.")],
    variant: Variant = None,
    seed: Seed = None,
    trust: Trust = False,
) -> None:
    """Write a model with its preprocessing, for ONNX or torch.export."""
    if file.suffix.lower() not in _SUFFIXES:
        if model.suffix.lower() in _SUFFIXES:
            raise InputError(f"the model comes first: capsweep export {file} {model}")
        raise InputError(f"{file} should end in {' or '.join(_SUFFIXES)}, which sets the format")
    if not model.exists():
        raise InputError(f"{model} does not exist")
    if file.is_dir() or any(parent.is_file() for parent in file.parents):
        raise InputError(f"cannot write {file}: it is a folder, or lies under a file")

    from capsweep.data.sizes import as_shape
    from capsweep.evaluation.classifier import load_classifier
    from capsweep.evaluation.export import export
    from capsweep.records.folder import StudyFolder

    classifier = load_classifier(model, variant, seed, trust)
    if model.is_dir():
        run = StudyFolder(model).best_run(variant, seed)
        say(f"Using {run.variant}, seed {run.seed}.")
    gap = export(classifier, file)
    height, width = as_shape(classifier.stored_side)
    say(
        f"The file takes [batch, {classifier.channels}, {height}, {width}] floats from 0 to 1. "
        f"On trial images, its logits are within {gap:.1g} of the model's."
    )
    if classifier.config.data.own_origins():
        say(f"Fit other images to that size first, as data.fit={classifier.config.data.fit} does.")
    print(file)
