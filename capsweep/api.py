"""The Python interface. Heavy libraries are imported by the call that needs them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from capsweep.training.classifier import Classifier


@dataclass(frozen=True)
class Results:
    """A study's `runs.csv` and `table.csv`, its folder, and what went wrong, if anything did."""

    runs: "pd.DataFrame"
    table: "pd.DataFrame"
    folder: Path
    problems: list[str]


def run(
    study: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] = "results",
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    storage: str | None = None,
    fresh: bool = False,
    test: bool = True,
    debug: bool = False,
) -> Results:
    """Run a study or resume it, as `capsweep run` does. `overrides` are KEY=VALUE strings.

    Raises `InputError` for bad input. Failed runs raise nothing: see `Results.problems`.
    """
    from capsweep.sweep.request import make_request

    request = make_request(study, overrides, out, address, storage, fresh, test, debug)

    from capsweep.sweep.driver import run_study

    return run_study(request)


def load_table(*paths: str | os.PathLike[str]) -> "pd.DataFrame":
    """A row for each variant of the studies that `capsweep table` would read, as in `table.csv`."""
    from capsweep.report import outputs

    if not paths:
        raise TypeError("load_table needs a study's folder or a runs.csv")
    return outputs.load_table([Path(path).expanduser() for path in paths])


def load_model(path: str | os.PathLike[str]) -> "Classifier":
    """A checkpoint, or the final model of a study folder that is best on validation.

    It is on the CPU in evaluation mode, takes NCHW images in [0, 1], and has `.classes`.
    """
    from capsweep.models.sources import look_in
    from capsweep.records.folder import StudyFolder
    from capsweep.training.classifier import Classifier

    file = Path(path).expanduser()
    look_in([Path.cwd()])
    if file.is_dir():
        folder = StudyFolder(file)
        look_in(folder.manifest().model_folders)
        file = folder.best_model()
    elif len(file.parents) > 2 and (folder := StudyFolder(file.parents[2])).exists():
        look_in(folder.manifest().model_folders)
    return Classifier.from_file(file)
