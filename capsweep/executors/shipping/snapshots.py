"""Copying MLflow's databases while a study may be writing them. A script, run on the head."""

import glob
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

DATABASE = "mlflow.db"


def snapshot(source: str, into: Path) -> None:
    """Copy each database that rsync would fetch from `source`, to where rsync would put it."""
    into.mkdir()
    for match in glob.glob(str(Path.home() / Path(source).expanduser())):  # noqa: PTH207
        path = Path(match)
        start = path if source.endswith(("/", "/.")) else path.parent
        databases = [path] if path.name == DATABASE else path.rglob(DATABASE)
        for database in filter(Path.is_file, databases):
            _copy(database, into / database.relative_to(start))


def _copy(database: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            closing(sqlite3.connect(database, timeout=60)) as original,
            closing(sqlite3.connect(copy)) as new,
        ):
            original.backup(new)
    except sqlite3.DatabaseError:  # a damaged one is rebuilt at home, from the records
        shutil.copyfile(database, copy)
    shutil.copymode(database, copy)


if __name__ == "__main__":
    snapshot(sys.argv[1], Path(sys.argv[2]))
