"""What commands share: options, and sorting their words into paths and KEY=VALUE."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from capsweep.errors import InputError

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder of all results.")]
Variant = Annotated[
    str | None, typer.Option(metavar="NAME", help="The variant to take from the folder.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed to take.")]
Trust = Annotated[
    bool,
    typer.Option("--trust", help="Run the code that the files name, though no study of yours has."),
]


_KEYS = "name|seeds|rows|columns|metrics|accuracy|sort|baseline|digits|caption|label"
_SECTIONS = "data|model|train|search|resources|matrix|variants|table|where|labels"
_KEY_AS_FLAG = re.compile(rf"--({_KEYS}|(?:{_SECTIONS})\.[\w.-]+)(?:=(.*))?")
_FORMATS = ("text", "md", "csv", "latex", "json")


def check_flags(words: Sequence[str]) -> None:
    """Raise for a setting that is typed as an option, such as `--seeds 5`."""
    for word, following in itertools.pairwise([*words, "VALUE"]):
        if word == "--":
            return
        match = _KEY_AS_FLAG.fullmatch(word)
        if match:
            raise InputError(f"{word} is not an option; write {match[1]}={match[2] or following}")


def study_and_overrides(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """Take the study out of `run`'s arguments. It may stand anywhere among the overrides."""
    for place, word in enumerate(words):
        if not _is_override(word) or _exists(word):
            if place > 0 and not _exists(word) and not _is_shipped(word):
                break  # a stray word, which is refused as an override
            return word, [*words[:place], *words[place + 1 :]]
    return None, list(words)


def sources_and_choices(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Sort `table`'s arguments into the studies to read and KEY=VALUE."""
    paths = []
    choices: list[str] = []
    for word in words:
        if _exists(word) or word.startswith(("mlflow:", "http:", "https:")):
            paths.append(Path(word))
        elif _is_override(word):
            choices.append(word)
        elif word in _FORMATS:
            raise InputError(f"{word} does not exist; for that format, write --format {word}")
        elif choices:
            raise InputError(
                f"{word} does not exist. If it belongs to {choices[-1]}, put quotes around both"
            )
        else:
            paths.append(Path(word))
    if not paths:
        raise InputError("name a study's folder, such as results/quickstart, or a runs.csv")
    return paths, choices


def check_model_is_first(model: Path, inputs: Sequence[Path]) -> None:
    if not _is_model(model):
        for path in inputs:
            if _is_model(path):
                raise InputError(f"the model comes first: capsweep predict {path} {model}")
    if not model.exists():
        raise InputError(f"{model} does not exist")


def _is_model(path: Path) -> bool:
    return path.suffix == ".safetensors" or _exists(path / "state" / "manifest.json")


def _is_override(word: str) -> bool:
    return bool(re.match(r"[^/]*=", word))


def _is_shipped(name: str) -> bool:
    from capsweep.study.shipped import SERIES, shipped_studies

    return name in SERIES or name in shipped_studies()


def _exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110, since Path.exists raises for a long caption
