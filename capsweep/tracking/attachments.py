"""Attaching a study's table and report to its MLflow experiment.

An experiment has no artifacts, and every parentless run is a config. So the files go to the first
row's run, and the experiment's description shows the table and links to them.
"""

import html
import logging
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.environment import environment
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.tracking import embedded_files, store
from capsweep.tracking.description import DESCRIPTION_TAG, Description, legible
from capsweep.tracking.fold_rows import join_folds, withdraw_numbers
from capsweep.tracking.migrate import migrate_experiment

if TYPE_CHECKING:
    from mlflow import MlflowClient

TABLE_FILES = ("study.yaml", "runs.csv", "table.csv", "classes.csv", "table.md", "table.tex")
_REPORT = f"{store.ATTACHED}/report.html"
_FIGURES = f"{store.ATTACHED}/figures"
_OUTDATED = "**The runs have changed since this table was made.** "
_NO_REPORT = (
    '<!doctype html><meta charset="utf-8"><body style="font-family: sans-serif; background: white">'
    "<p>There is no report of this study's runs as they are now. To make one, run:</p>"
    "<pre>capsweep report {}</pre>"
)


def attach(folder: StudyFolder, records: list[RunRecord], files: Iterable[Path]) -> str | None:
    """Upload files from the study's folder. Returns what went wrong, if anything did."""
    out = folder.path.resolve().parent
    server = store.own_server()
    ids = folder.mlflow_ids()
    finals_first = sorted(records, key=lambda record: record.stage != "final")
    logged = [ids[record.id] for record in finals_first if record.id in ids]
    if not logged or not (server or (out / store.DATABASE).is_file()):
        return "it does not have this study; capsweep ui or run logs it, without training"
    files = list(files)
    with environment(store.quiet_environment()):
        try:
            if not server:
                if store.is_damaged(out):
                    return f"{store.DATABASE} is damaged. {store.HOW_TO_REBUILD}"
                store.relocate_artifacts(out)
                if _copied_a_report(out, logged[0], folder, files):
                    return None
                from capsweep.tracking.private import drop_connections

                drop_connections(store.embedded_uri(out))
            _upload(server or store.embedded_uri(out), logged[0], folder, records, files)
        except Exception as error:  # whatever a server or a disk can raise
            return store.cause(error)
    return None


def _copied_a_report(out: Path, seed_run: str, folder: StudyFolder, files: list[Path]) -> bool:
    """A report of a finished study changes only files, if its table is attached and described."""
    if not _has_report(files) or folder.is_running():
        return False
    holder = embedded_files.holder_of(out, seed_run)
    if holder is None:
        return False
    described = f"{_links(holder.experiment, holder.run)}\n\n{_table_text(folder)}".strip()
    if holder.experiment_tags.get(DESCRIPTION_TAG) != described:
        return False
    embedded_files.copy_files(holder, folder.path, files)
    return True


def _has_report(files: list[Path]) -> bool:
    return any(file.name == "report.html" for file in files)


def _table_text(folder: StudyFolder) -> str:
    table = folder.path / "table.md"
    return legible(table.read_text("utf-8")).strip() if table.is_file() else ""


def withdraw(client: "MlflowClient", experiment: str, folder: StudyFolder) -> None:
    """Replace the report by a notice and mark the table as outdated, since runs are changing."""
    description = Description(client, experiment)
    if description.holder:
        withdraw_numbers(client, experiment)
        _put_notice(client, description.holder, folder)
        delete_attached(client, description.holder, _FIGURES)
        heading = _OUTDATED + _links(experiment, description.holder)
        description.write(heading, "\n".join(description.own[1:]))


def _upload(
    uri: str, seed_run: str, folder: StudyFolder, records: list[RunRecord], files: list[Path]
) -> None:
    """Attach the files to the parent of `seed_run`, and put the table in the description."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    run = client.get_run(seed_run)
    holder = run.data.tags[store.PARENT_TAG]
    experiment = run.info.experiment_id
    migrate_experiment(client, experiment, folder.manifest())
    description = Description(client, experiment)

    has_report = _has_report(files)
    if has_report:
        delete_attached(client, holder, _FIGURES)
    elif _REPORT not in {file.path for file in client.list_artifacts(holder, store.ATTACHED)}:
        _put_notice(client, holder, folder)
    for file in files:
        subfolders = file.parent.relative_to(folder.path).parts
        client.log_artifact(holder, str(file), "/".join([store.ATTACHED, *subfolders]))
    client.set_experiment_tag(experiment, store.ATTACHED_TAG, holder)
    if not has_report and folder.path / "table.csv" in files:  # a report can come at any time
        join_folds(client, experiment, folder, records)

    heading = _links(experiment, holder)
    if has_report and folder.is_running():  # the table is written when the study ends
        heading = _OUTDATED + heading
    description.write(heading, _table_text(folder))
    if description.holder and description.holder != holder:
        delete_attached(client, description.holder, store.ATTACHED)


def _links(experiment: str, holder: str) -> str:
    page = f"#/experiments/{experiment}/runs"
    artifacts = f"{page}/{holder}/artifacts"
    return (
        f"[Report]({artifacts}/{_REPORT}) · [Table files]({artifacts}/{store.ATTACHED}) · "
        f"[Runs with their results]({page}?workflowType=machine_learning"
        f"&viewStateShareKey={store.VIEW})"
    )


def _put_notice(client: "MlflowClient", holder: str, folder: StudyFolder) -> None:
    notice = _NO_REPORT.format(html.escape(shlex.quote(str(folder.path))))
    client.log_text(holder, notice.encode(errors="replace").decode(), _REPORT)


def delete_attached(client: "MlflowClient", run_id: str, path: str) -> None:
    from capsweep.tracking.private import delete_artifacts

    try:
        if client.list_artifacts(run_id, path):
            delete_artifacts(client.get_run(run_id).info.artifact_uri, path, client.tracking_uri)
    except Exception:  # a lab's bucket may let its users write, and not delete
        logging.getLogger(__name__).info("%s stays in run %s", path, run_id, exc_info=True)
