"""Putting a report into the embedded store without MLflow, which takes a second to load.

An artifact there is a plain file. So this copies files, and only reads the database: whatever
would change that is left to MLflow.
"""

import shutil
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from capsweep.locks import databases
from capsweep.tracking import store

_PARENT = """
SELECT runs.run_uuid, runs.experiment_id, runs.artifact_uri
FROM tags JOIN runs ON runs.run_uuid = tags.value
WHERE tags.run_uuid = ? AND tags.key = ?
"""
_TAGS = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"


class Holder(NamedTuple):
    """The run to which a study's files are attached."""

    run: str
    experiment: str
    experiment_tags: dict[str, str]
    folder: Path  # of those files


def holder_of(out: Path, seed_run: str) -> Holder | None:
    """The parent of `seed_run`, if it has the study's files already, in this folder of results."""
    with closing(databases.connect(out / store.DATABASE, timeout=30)) as database:
        parent = database.execute(_PARENT, (seed_run, store.PARENT_TAG)).fetchone()
        if parent is None:
            return None
        run, experiment, artifacts = parent
        tags = dict(database.execute(_TAGS, (experiment,)).fetchall())
    if tags.get(store.LAYOUT_TAG) != store.LAYOUT or tags.get(store.ATTACHED_TAG) != run:
        return None
    if not artifacts.startswith(f"{(out / store.ARTIFACTS).as_uri()}/"):
        return None
    folder = Path(unquote(urlsplit(artifacts).path), store.ATTACHED)
    return Holder(run, str(experiment), tags, folder)


def copy_files(holder: Holder, study: Path, files: Iterable[Path]) -> None:
    """These files of the study's folder replace the holder's, and its figures go."""
    shutil.rmtree(holder.folder / "figures", ignore_errors=True)
    for file in files:
        copy = holder.folder / file.relative_to(study)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
