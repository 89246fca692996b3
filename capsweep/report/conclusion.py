"""The searches' answers at the end of a study, for the terminal and for MLflow.

A row's run in MLflow keeps its answer, so nothing is fitted or drawn while its runs stay the same.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic_core import to_json

from capsweep.formatting import listed, one_line
from capsweep.messages import say
from capsweep.planning.spec import RowSpec
from capsweep.provenance import source_digest
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.tables.runs import runs_frame
from capsweep.tables.sources import Source
from capsweep.tracking import store
from capsweep.tracking.answers import Picture, RowRun

if TYPE_CHECKING:
    from capsweep.report.answers import Answer

_log = logging.getLogger(__name__)


def conclude(
    folder: StudyFolder, manifest: Manifest, records: Sequence[RunRecord], logged: bool
) -> list[str]:
    """The sentences on the rows' picks, each once. If MLflow has the runs, it gets the answers.

    A failure here is only a warning, since the results are complete without the answers.
    """
    by_row = defaultdict(list)
    for run in records:
        if run.stage != "superseded":
            by_row[run.variant].append(run)
    ids = folder.mlflow_ids() if logged else {}
    names_by_sentence = defaultdict(list)
    for name, row in manifest.variants.items():
        finals = [run for run in by_row[name] if run.stage == "final"]
        if row.search is None or not finals:
            continue
        try:
            sentence = _sentence(folder, manifest, by_row[name], ids.get(finals[0].id))
        except Exception as error:  # such as a model that cannot be fitted
            _log.info("%s has no answer", name, exc_info=True)
            say(f"Warning: the search of {name} has no estimates ({one_line(error)})")
            continue
        names_by_sentence[sentence].append(name)
    if len(manifest.variants) == 1:
        return list(names_by_sentence)
    return [f"{listed(names)}: {sentence}" for sentence, names in names_by_sentence.items()]


def _sentence(
    folder: StudyFolder, manifest: Manifest, runs: list[RunRecord], seed_run: str | None
) -> str:
    """Of one row. `seed_run` is one of its final runs in MLflow."""
    name = runs[0].variant
    row = manifest.variants[name]
    if seed_run is None:
        return _answer(row, runs).sentence
    origin = _origin(row, runs)
    try:
        in_mlflow = RowRun(folder, seed_run)
    except Exception as error:  # whatever a server or a disk can raise
        _warn(name, error)
        return _answer(row, runs).sentence
    kept = in_mlflow.sentence(origin)
    if kept is not None:
        return kept

    answer = _answer(row, runs)
    if in_mlflow.deleted:
        return answer.sentence
    try:
        pictures = _pictures(folder, manifest, runs, answer) if answer.estimates else []
        in_mlflow.write(origin, answer.sentence, pictures)
    except Exception as error:  # or whatever drawing can
        _warn(name, error)
    return answer.sentence


def _answer(row: RowSpec, runs: Sequence[RunRecord]) -> "Answer":
    from capsweep.report.answers import answer_of  # it loads Optuna and SciPy

    return answer_of(row, runs)


def _warn(name: str, error: Exception) -> None:
    _log.info("MLflow has no answer of %s", name, exc_info=True)
    say(f"MLflow did not get the answer of the search of {name} ({store.cause(error)}).")


def _origin(row: RowSpec, runs: Sequence[RunRecord]) -> str:
    """A digest of all that an answer is made from."""
    states = [[run.id, run.status, len(run.history), run.updated] for run in runs]
    asked = [row.version, row.rules, row.own_point, row.own_outside]
    return hashlib.sha256(to_json([source_digest(), asked, states])).hexdigest()[:16]


def _pictures(
    folder: StudyFolder, manifest: Manifest, runs: list[RunRecord], answer: "Answer"
) -> list[Picture]:
    # matplotlib takes a while to import, and most runs of a study draw nothing.
    from capsweep.report.figures import search, style
    from capsweep.report.figures.inputs import ReportInputs, ReportRow

    name = runs[0].variant
    alone = manifest.model_copy(update={"variants": {name: manifest.variants[name]}})
    source = Source.of(folder, alone, runs_frame(runs, {}))
    inputs = ReportInputs(source, folder, [ReportRow(name, name, 0, [])], answers={name: answer})
    pictures = []
    with style.styled():
        for draw in (search.settings, search.concentration_and_beta, search.front):
            for plot in draw(inputs):
                pictures.append(Picture(plot.name, plot.title, plot.caption, plot.png()))
    return pictures
