"""A large study's runs in one file, since reading thousands of records takes seconds."""

import hashlib
import os
from contextlib import suppress

import pandas as pd
from pydantic_core import from_json, to_json

from capsweep.files import write_atomically
from capsweep.provenance import source_digest
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.report.frames import rows_of, typed
from capsweep.report.runs import runs_frame

_FEWEST_RUNS = 500
_NAME = "runs.cache"


def runs_of(folder: StudyFolder, records: list[RunRecord] | None = None) -> pd.DataFrame:
    """The cache holds only while no record and no code has changed. It may be deleted freely.

    Only the holder of the folder's lock may give `records`, which must be those on disk.
    """
    ids = folder.mlflow_ids()
    files = [file for file in _listing(folder) if file.name.endswith(".json")]
    if len(files) < _FEWEST_RUNS:
        return _frame(folder, records, ids)
    states = sorted((file.name, (s := file.stat()).st_size, s.st_mtime_ns) for file in files)
    origin = to_json([source_digest(), states, ids])
    with suppress(OSError, ValueError):
        stamp, _, body = (folder.state / _NAME).read_bytes().partition(b"\n")
        if stamp == _stamp(origin, body):
            columns, rows = from_json(body)
            return typed(rows, columns)
    runs = _frame(folder, records, ids)
    body = to_json([list(runs), rows_of(runs)])
    with suppress(OSError):  # the folder may be read-only
        write_atomically(folder.state / _NAME, _stamp(origin, body) + b"\n" + body)
    return runs


def _stamp(origin: bytes, body: bytes) -> bytes:
    """It covers the body too, since one with a changed digit would still parse."""
    return hashlib.sha256(origin + body).hexdigest().encode()


def _frame(
    folder: StudyFolder, records: list[RunRecord] | None, ids: dict[str, str]
) -> pd.DataFrame:
    return runs_frame(folder.records(curves=False) if records is None else records, ids)


def _listing(folder: StudyFolder) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder.state / "runs"))
    except OSError:
        return []
