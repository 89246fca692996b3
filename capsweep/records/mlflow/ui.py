"""Serving MLflow's UI over a folder of results."""

import os
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from capsweep.errors import InputError
from capsweep.records.mlflow import store


def serve(out: Path, port: int) -> NoReturn:
    """Become an MLflow server that listens on loopback."""
    server = store.own_server()
    if server and server.startswith(("http:", "https:", "databricks")):
        raise InputError(
            "MLFLOW_TRACKING_URI names a server, which has its own UI. "
            f"Open that, or unset the variable to browse {out / store.DATABASE}"
        )
    if not server:
        if not (out / store.DATABASE).is_file():
            inside = (out.parent / store.DATABASE).is_file()
            fix = f"Use --out {out.parent}" if inside else "Run a study first, or give its --out"
            if not inside and (out / store.ARTIFACTS).is_dir():
                fix = store.HOW_TO_REBUILD
            raise InputError(f"{out} has no {store.DATABASE}. {fix}")
        store.check_is_sound(out)
        try:
            store.relocate_artifacts(out)
        except sqlite3.Error as error:
            raise InputError(f"cannot open {out / store.DATABASE}: {error}") from None
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"cannot use port {port} ({reason}); choose another with --port") from None

    print(f"MLflow is starting at http://127.0.0.1:{port} (Ctrl-C stops it)")
    for experiment, name in [] if server else _studies(out):
        query = f"workflowType=machine_learning&viewStateShareKey={store.VIEW}"
        print(f"  {name}: http://127.0.0.1:{port}/#/experiments/{experiment}/runs?{query}")
    sys.stdout.flush()
    options = {
        "--backend-store-uri": server or store.embedded_uri(out),
        "--artifacts-destination": (out / store.ARTIFACTS).as_uri(),
        "--host": "127.0.0.1",
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--log-level warning",
    }
    arguments = [f"{option}={value}" for option, value in options.items()]
    variables = {**os.environ, **store.quiet_environment()}
    variables["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    variables.setdefault("PYTHONWARNINGS", "ignore")
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *arguments], variables)


def _studies(out: Path) -> list[tuple[int, str]]:
    """Each study's experiment, for a link to its runs; MLflow opens on a page about tracing."""
    query = (
        "SELECT experiment_id, name FROM experiments JOIN experiment_tags USING (experiment_id) "
        "WHERE key = ? AND lifecycle_stage = 'active' ORDER BY experiment_id"
    )
    with closing(sqlite3.connect(out / store.DATABASE, timeout=30)) as database:
        return database.execute(query, (store.STUDY_TAG,)).fetchall()
