"""Where MLflow keeps things: the embedded SQLite store, or the user's own server."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

ARTIFACTS = "mlartifacts"
ATTACHED = "study"  # the folder of artifacts that holds a study's table and report
ATTACHED_TAG = "capsweep.attached"  # on an experiment: the run that has that folder
DATABASE = "mlflow.db"
STUDY_TAG = "capsweep.study"  # on an experiment: the id in its study's manifest
VIEW = "capsweep"  # the name of the saved choice of columns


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
    """In one short line, and without the password of any address in it."""
    text = re.sub(r"(?<=://)[^/@\s]*@", "", " ".join(str(error).split()))
    return text[:300] or type(error).__name__


def own_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def embedded_uri(out: Path, name: str = DATABASE) -> str:
    return f"sqlite:///{quote(str(out / name))}"


def create_embedded(out: Path) -> None:
    """Create the database under another name first: a half-made one cannot be opened."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with FileLock(out / f".{DATABASE}.lock"):
        if (out / DATABASE).exists():
            return
        for leftover in out.glob(f".{DATABASE}.partial*"):
            leftover.unlink()
        partial = f".{DATABASE}.partial"
        SqlAlchemyStore(embedded_uri(out, partial), (out / ARTIFACTS).as_uri()).engine.dispose()
        (out / partial).rename(out / DATABASE)


def relocate_artifacts(out: Path) -> None:
    """MLflow stores absolute paths; after a copy or a move, point them at this folder."""
    here, marker = (out / ARTIFACTS).as_uri() + "/", f"/{ARTIFACTS}/"
    with closing(sqlite3.connect(out / DATABASE, timeout=30)) as database, database:
        experiments = database.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment, old in experiments.fetchall():
            if not old.startswith("file:") or marker not in old or old.startswith(here):
                continue
            new = here + old.rpartition(marker)[2]
            database.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                (new, experiment),
            )
            database.execute(
                "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) "
                "WHERE experiment_id = ? AND substr(artifact_uri, 1, ?) = ?",
                (new, len(old) + 1, experiment, len(old), old),
            )
