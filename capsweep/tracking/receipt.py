"""Knowing, without importing MLflow, that the embedded store needs nothing of a study.

Once a study is logged in full, its receipt gets a digest of both sides: all that was logged, and
the state of the store's files. If either differs in any way, the study is logged as usual, which
mends what is missing. A server can change unseen, so it gets no receipt.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from capsweep.files import write_atomically
from capsweep.provenance import source_digest
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.tracking import store


def write(folder: StudyFolder, records: list[RunRecord], answers: list[str]) -> None:
    """`answers` are the searches' sentences, which the store has too."""
    if store.own_server():
        return
    with suppress(OSError):  # without a receipt, the next run only takes longer
        receipt = {"digest": _digest(folder, records), "answers": answers}
        write_atomically(_file(folder), json.dumps(receipt))


def answers_if_current(folder: StudyFolder, records: list[RunRecord]) -> list[str] | None:
    """`None` if the store may lack anything."""
    if store.own_server():
        return None
    try:
        receipt = json.loads(_file(folder).read_bytes())
        is_current = receipt["digest"] == _digest(folder, records)
        answers = list(receipt["answers"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if not is_current or store.is_damaged(folder.path.parent):
        return None
    return answers


def digest_of_records(records: Iterable[RunRecord]) -> str:
    """It changes with all that MLflow shows of them, and needs none of their curves."""
    states = []
    for run in sorted(records, key=lambda run: run.id):
        scores = sorted((key, float(value)) for key, value in run.scores.items())
        states.append((run.id, run.stage, run.status, run.updated, scores, run.outdated))
    return hashlib.sha256(repr(states).encode()).hexdigest()[:16]


def _file(folder: StudyFolder) -> Path:
    return _artifacts(folder).with_suffix(".receipt")


def _artifacts(folder: StudyFolder) -> Path:
    return folder.path.parent / store.ARTIFACTS / folder.manifest().id


def _digest(folder: StudyFolder, records: list[RunRecord]) -> str:
    logged = [
        source_digest(),
        metadata.version("mlflow"),
        str(folder.path),
        folder.manifest().model_dump(mode="json"),
        (folder.path / "study.yaml").read_text("utf-8"),
        folder.mlflow_ids(),
        digest_of_records(records),
    ]
    files = list(folder.path.parent.glob(f"{store.DATABASE}*"))  # with SQLite's side files
    for parent, _, names in os.walk(_artifacts(folder)):
        files += [Path(parent, name) for name in names]
    states = {str(file): _state(file) for file in files}
    return hashlib.sha256(json.dumps([logged, states], sort_keys=True).encode()).hexdigest()


def _state(file: Path) -> list[int]:
    """The time of the last change is one that no program can set back."""
    found = file.stat()
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
