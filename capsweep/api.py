"""The Python interface. Heavy libraries are imported by the call that needs them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsweep.results import Results

if TYPE_CHECKING:
    import pandas as pd

    from capsweep.evaluation.classifier import Classifier


def run(
    study: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] = "results",
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    storage: str | None = None,
    fresh: bool = False,
    test: bool = True,
    debug: bool = False,
    trust: bool = False,
) -> Results:
    """Run a study or resume it, as `capsweep run` does. `overrides` are KEY=VALUE strings.

    `study` is a file, a shipped study's name, or a dict with a file's keys. It may also be a
    study's folder, which goes on where it lies; `trust` is then as in `load_model`.
    Raises `InputError` for bad input. Failed runs, and a failed copy to `storage`, raise nothing:
    see `Results.problems`.
    """
    from capsweep.sweep.request import make_request

    request = make_request(study, overrides, out, address, storage, fresh, test, debug, trust)

    from capsweep.executors.signals import stopping_first
    from capsweep.sweep.driver import run_study

    with stopping_first(joined=request.address is not None):
        return run_study(request)


def load_table(*paths: str | os.PathLike[str]) -> "pd.DataFrame":
    """A row for each variant of the studies that `capsweep table` would read, as in `table.csv`."""
    from capsweep.tables import outputs

    if not paths:
        raise TypeError("load_table needs a study's folder or a runs.csv")
    return outputs.table_of_studies([Path(path).expanduser() for path in paths])


def load_model(
    path: str | os.PathLike[str],
    variant: str | None = None,
    seed: int | None = None,
    *,
    trust: bool = False,
) -> "Classifier":
    """A checkpoint, or the final model of a study folder that is best on validation.

    With `variant` or `seed`, it is the best among the final models that have those.
    It is on the CPU in evaluation mode, takes NCHW images in [0, 1], and has `.classes`.
    With `trust`, it imports whatever code the file names, though no study of yours has run that.
    """
    from capsweep.evaluation.classifier import load_classifier

    return load_classifier(Path(path).expanduser(), variant, seed, trust)
