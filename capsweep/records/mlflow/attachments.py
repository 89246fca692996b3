"""Attaching a study's table and report to its MLflow experiment.

An experiment has no artifacts, and every parentless run is a config. So the files go to the first
row's run, and the experiment's description shows the table and links to them.
"""

from collections.abc import Iterable
from pathlib import Path

from capsweep.environment import environment
from capsweep.records.folder import StudyFolder
from capsweep.records.mlflow import store
from capsweep.records.record import RunRecord

TABLE_FILES = ("study.yaml", "runs.csv", "table.csv", "table.md", "table.tex")
_DESCRIPTION_TAG = "mlflow.note.content"
_OPENING = "[This study's table and report]"
_LONGEST_TAG = 5000


def attach(folder: StudyFolder, records: list[RunRecord], files: Iterable[Path]) -> str | None:
    """Returns what went wrong, if anything did. The files lie in the study's folder."""
    ids, out, server = folder.mlflow_ids(), folder.path.resolve().parent, store.own_server()
    logged = [ids[r.id] for r in sorted(records, key=lambda r: r.stage != "final") if r.id in ids]
    if not logged or not (server or (out / store.DATABASE).is_file()):
        return "it does not have this study; capsweep run logs it, without training again"
    with environment(store.quiet_environment()):
        from capsweep.records.mlflow.private import drop_connections

        try:
            if not server:
                if store.is_damaged(out):
                    return f"{store.DATABASE} is damaged. {store.HOW_TO_REBUILD}"
                drop_connections(store.embedded_uri(out))
                store.relocate_artifacts(out)
            _upload(server or store.embedded_uri(out), logged[0], folder, files)
        except Exception as error:  # whatever a server or a disk can raise
            return store.cause(error)
    return None


def _upload(uri: str, seed_run: str, folder: StudyFolder, files: Iterable[Path]) -> None:
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    run = client.get_run(seed_run)
    holder, number = run.data.tags["mlflow.parentRunId"], run.info.experiment_id
    for file in files:
        inner = file.parent.relative_to(folder.path).parts
        client.log_artifact(holder, str(file), "/".join([store.ATTACHED, *inner]))
    client.set_experiment_tag(number, store.ATTACHED_TAG, holder)
    earlier = client.get_experiment(number).tags.get(_DESCRIPTION_TAG) or _OPENING
    if earlier.startswith(_OPENING):  # else the description is the user's own
        link = f"{_OPENING}(#/experiments/{number}/runs/{holder}/artifacts/{store.ATTACHED})"
        table = folder.path / "table.md"
        whole = f"{link}\n\n{table.read_text('utf-8')}" if table.is_file() else link
        fits = len(whole.encode()) <= _LONGEST_TAG
        client.set_experiment_tag(number, _DESCRIPTION_TAG, whole if fits else link)
