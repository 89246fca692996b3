"""Where MLflow keeps things: the embedded SQLite store, or the user's own server."""

import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from capsweep.errors import InputError
from capsweep.files import rename_freely
from capsweep.locks import databases
from capsweep.locks.files import file_lock
from capsweep.tracking import databricks

ARTIFACTS = "mlartifacts"
ATTACHED = "study"  # the folder of artifacts that holds a study's table and report
DATABASE = "mlflow.db"
EXACT = "exact."  # before the name of a parameter that an earlier release also logged rounded
UI_LOG = "mlflow-ui.log"
VIEW = "capsweep"  # the name of the saved choice of columns
HOW_TO_REBUILD = "Run any of its studies again, which rebuilds it from the records"

# An experiment's tags
ATTACHED_TAG = "capsweep.attached"  # the run that has the `ATTACHED` folder
LAYOUT_TAG = "capsweep.layout"  # with any value but `LAYOUT`, the experiment is migrated
LAYOUT = "2"
LOGGED_TAG = "capsweep.logged"  # a digest of the records that it has in full
STUDY_TAG = "capsweep.study"  # the id in its study's manifest
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"

# A run's tags
ANSWER_TAG = "capsweep.answer"  # on a searched row's run: a digest of what its answer was made from
CURVES_TAG = "capsweep.curves"  # on a parent: a checksum of its mean curves, or `STALE`
STALE = "stale"  # all of the parent's metrics are to be written anew
KEY_TAG = "capsweep.key"  # the id of a record, or of its group
MARK_TAG = "capsweep.mark"  # what capsweep last put in brackets after the name
NAME_TAG = "mlflow.runName"
PARENT_TAG = "mlflow.parentRunId"
WRITTEN_TAG = "capsweep.written"  # the run has its settings and its study file

_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_SIDE_FILES = ("-journal", "-wal", "-shm")  # SQLite would apply them to a new database


def quiet_environment() -> dict[str, str]:
    """Keeps MLflow from calling home, from chatting, and from waiting long on a dead server."""
    defaults = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_DISABLE_AGENT_HINT": "true",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def cause(error: Exception) -> str:
    """The error in one short line, without the password of any address in it."""
    text = re.sub(r"(?<=://)[^/@\s]*@", "", " ".join(str(error).split()))
    return text[:300] or type(error).__name__


def own_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def is_databricks(uri: str | None) -> bool:
    return (uri or "").partition("://")[0] == "databricks"


def experiment_name(study: str, uri: str | None) -> str:
    """On Databricks, an experiment's name is an absolute path in the workspace."""
    if uri is None or not is_databricks(uri) or study.startswith("/"):
        return study
    return f"{databricks.folder(uri)}/{study}"


def experiment_names(study: str, study_id: str) -> tuple[str, str]:
    """The usual name of a study's experiment, and the one that it gets if that is taken."""
    name = experiment_name(study, own_server())
    return name, f"{name}.{study_id[:8]}"


def embedded_uri(out: Path, name: str = DATABASE) -> str:
    databases.prepare_sqlalchemy(out / name)
    return f"sqlite:///{quote(str(out / name))}"


def create_embedded(out: Path) -> None:
    """Create the database under another name first: a half-made one cannot be opened."""
    from capsweep.tracking.private import create_database

    with file_lock(out / f".{DATABASE}.lock"):
        if (out / DATABASE).exists():
            return
        partial = f".{DATABASE}.partial"
        for leftover in out.glob(f"{partial}*"):
            leftover.unlink(missing_ok=True)
        for ending in _SIDE_FILES:
            (out / f"{DATABASE}{ending}").unlink(missing_ok=True)
        create_database(embedded_uri(out, partial), out / ARTIFACTS)
        with (out / partial).open("rb+") as file:
            os.fsync(file.fileno())
        (out / partial).rename(out / DATABASE)


def is_damaged(out: Path) -> bool:
    """A database that is missing, busy or out of reach is not damaged."""
    path = out / DATABASE
    try:
        with closing(databases.connect(path, f"{path.as_uri()}?mode=rw", timeout=30)) as database:
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            (page,) = database.execute("PRAGMA page_size").fetchone()
            tables = database.execute("SELECT name FROM sqlite_master").fetchall()
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) % 256
        return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    except UnicodeDecodeError:  # SQLite's message quotes the damage
        return True
    return verdict != "ok" or ("experiments",) not in tables or path.stat().st_size % page > 0


def check_is_sound(out: Path) -> None:
    """Raise `InputError` if the database is damaged. For commands that must not rebuild it."""
    if is_damaged(out):
        raise InputError(f"{out / DATABASE} is damaged. {HOW_TO_REBUILD}")


def set_aside_if_damaged(out: Path) -> Path | None:
    """Returns the damaged database's new path."""
    with file_lock(out / f".{DATABASE}.lock"):
        if not is_damaged(out):
            return None
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        return rename_freely(out / DATABASE, out / f"{DATABASE}.damaged-{stamp}")


def relocate_artifacts(out: Path) -> None:
    """After a copy or a move, point the database at the artifacts in this folder."""
    # SQL, because MLflow stores absolute paths, and has no call that changes them.
    here = (out / ARTIFACTS).as_uri() + "/"
    marker = f"/{ARTIFACTS}/"
    with closing(databases.connect(out / DATABASE, timeout=30)) as database, database:
        experiments = database.execute("SELECT artifact_location FROM experiments")
        for (old,) in experiments.fetchall():
            if not old.startswith("file:") or marker not in old or old.startswith(here):
                continue
            new = here + old.rpartition(marker)[2]
            for table, column in _ARTIFACT_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": new},
                )


def rename_model(out: Path, model_id: str, name: str) -> None:
    """In the embedded store."""
    # SQL, because MLflow has no call for it, and a new model would break the links to this one.
    with closing(databases.connect(out / DATABASE, timeout=30)) as database, database:
        database.execute("UPDATE logged_models SET name = ? WHERE model_id = ?", (name, model_id))


def is_busy(error: Exception) -> bool:
    """Whether others kept writing to the embedded store for as long as a call waits."""
    return "database is locked" in str(error)


def erase_metrics(out: Path, run_id: str, keys: list[str]) -> None:
    """Remove these metrics from a run in the embedded store."""
    # SQL, because MLflow has no call that deletes a metric. Replacing the run, as we must on a
    # server, would break links to it and leave behind the files that the user attached.
    with closing(databases.connect(out / DATABASE, timeout=30)) as database, database:
        for table in ("metrics", "latest_metrics"):
            rows = [(run_id, key) for key in keys]
            database.executemany(f"DELETE FROM {table} WHERE run_uuid = ? AND key = ?", rows)
