"""Serving MLflow's UI over a folder of results."""

import json
import os
import socket
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.tracking import store
from capsweep.tracking.owner import for_its_owner
from capsweep.tracking.view import OURS

if TYPE_CHECKING:
    from mlflow.entities import Experiment

# A script in MLflow's page, because no call or setting chooses what a study opens with. MLflow
# keeps its mode, columns and charts in the browser alone, and forgets those of a shared view on
# reloading. So they are stored there, once for each study, and what the user then changes stays.
# Its assistant would open by itself, and cover a quarter of the window.
_REMEMBER = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
for (const [id, text] of Object.entries(VIEWS)) {
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`;
  const given = `capsweep.view.${id}`;
  if (localStorage[given] === text) continue;
  const read = (json) => JSON.parse(json ?? "{}");
  const [state, earlier, view] = [localStorage[key], localStorage[given], text].map(read);
  if (!view.selectedColumns) continue;
  const own = (state.selectedColumns ?? []).filter((c) => !earlier.selectedColumns?.includes(c));
  const selectedColumns = [...new Set([...view.selectedColumns, ...own])];
  const next = { ...state, ...view, selectedColumns };
  const isMine = (one) => !one.isGenerated && !one.uuid?.startsWith("OURS");
  if (state.compareRunCharts?.some(isMine)) {
    const others = (list) => (list ?? []).filter((one) => !one.uuid?.startsWith("OURS"));
    const ours = (list) => (list ?? []).filter((one) => one.uuid.startsWith("OURS"));
    for (const part of ["compareRunCharts", "compareRunSections"]) {
      next[part] = [...ours(view[part]), ...others(state[part])];
    }
  }
  localStorage[key] = JSON.stringify(next);
  localStorage[given] = text;
}
</script>""".replace("OURS", OURS)


def serve_ui(out: Path, port: int) -> None:
    """Be an MLflow server that listens on loopback for this user, until a signal stops it."""
    server = store.own_server()
    if server and server.startswith(("http:", "https:", "databricks")):
        raise InputError(
            "MLFLOW_TRACKING_URI names a server, which has its own UI. "
            f"Open that, or unset the variable to browse {out / store.DATABASE}"
        )
    if not server:
        _prepare_database(out)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"cannot use port {port} ({reason}); choose another with --port") from None

    os.environ.update(store.quiet_environment(), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    uri = server or store.embedded_uri(out)
    log = out / store.UI_LOG
    with listener, _errors_to(log), suppress(KeyboardInterrupt):
        import uvicorn

        from capsweep.tracking.private import server_app

        try:
            app = server_app(uri, out / store.ARTIFACTS, lambda: _script(uri))
            studies = _studies(uri)
        except Exception as error:  # whatever a database can raise
            raise InputError(f"MLflow cannot start: {store.cause(error)}") from None
        address = f"http://127.0.0.1:{port}"
        print(f"MLflow is at {address} (Ctrl-C stops it). Its own messages go to {log}")
        for study in studies:
            page = f"#/experiments/{study.experiment_id}/runs?workflowType=machine_learning"
            print(f"  {study.name}: {address}/{page}")
        sys.stdout.flush()
        # With `proxy_headers`, a request could say for itself where it comes from.
        config = uvicorn.Config(for_its_owner(app), log_level="warning", proxy_headers=False)
        uvicorn.Server(config).run([listener])


def _prepare_database(out: Path) -> None:
    """Check that the embedded store is there and sound, and follow a move of its folder."""
    if not (out / store.DATABASE).is_file():
        if (out.parent / store.DATABASE).is_file():
            advice = f"Use --out {out.parent}"
        elif (out / store.ARTIFACTS).is_dir():
            advice = store.HOW_TO_REBUILD
        else:
            advice = "Run a study first, or give its --out"
        raise InputError(f"{out} has no {store.DATABASE}. {advice}")
    store.check_is_sound(out)
    try:
        store.relocate_artifacts(out)
    except sqlite3.Error as error:
        raise InputError(f"cannot open {out / store.DATABASE}: {error}") from None


@contextmanager
def _errors_to(log: Path) -> Iterator[None]:
    """Send all of standard error to the log, whichever library writes it."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        file = log.open("ab")
    except OSError as error:  # results that are read-only can still be browsed
        say(f"Warning: MLflow's own messages are dropped: cannot write {log} ({error.strerror})")
        file = Path(os.devnull).open("ab")  # noqa: SIM115
    terminal = os.dup(2)
    with file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)


def _studies(uri: str) -> list["Experiment"]:
    from mlflow import MlflowClient

    is_a_study = f"tags.`{store.STUDY_TAG}` != ''"
    return MlflowClient(uri).search_experiments(filter_string=is_a_study, order_by=["name"])


def _script(uri: str) -> str:
    views = {study.experiment_id: study.tags.get(store.VIEW_TAG, "{}") for study in _studies(uri)}
    return _REMEMBER.replace("VIEWS", json.dumps(views).replace("<", r"\u003c"))
