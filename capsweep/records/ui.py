"""Serving MLflow's UI over a folder of results."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from capsweep.errors import InputError
from capsweep.records import store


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
            mend = f"Use --out {out.parent}" if inside else "Run a study first, or give its --out"
            raise InputError(f"{out} has no {store.DATABASE}. {mend}")
        store.relocate_artifacts(out)
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"cannot use port {port} ({reason}); choose another with --port") from None

    print(f"MLflow is starting at http://127.0.0.1:{port} (Ctrl-C stops it)", flush=True)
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
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *arguments], variables)
