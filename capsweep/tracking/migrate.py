"""Bringing an experiment that an earlier release logged up to today's layout.

No other module knows how those releases used MLflow. Nothing that a user added is touched.
"""

import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.errors import InputError
from capsweep.records.manifest import Manifest
from capsweep.tracking import store
from capsweep.tracking.description import DESCRIPTION_TAG, OWN_LINES_TAG, checksums
from capsweep.tracking.reader import all_runs

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

_SHARED = "/Shared"
_OLD_OPENING = "[This study's table and report]"


def migrate_experiment(client: "MlflowClient", experiment_id: str, manifest: Manifest) -> None:
    """Call it on connecting. Each step can be repeated, so a kill in the middle loses nothing."""
    experiment = client.get_experiment(experiment_id)
    if store.is_databricks(store.own_server()):
        _move_out_of_shared(client, experiment, manifest)
    if experiment.tags.get(store.LAYOUT_TAG) == store.LAYOUT:
        return
    _claim_old_description(client, experiment)
    for run in all_runs(client, experiment_id):
        _migrate_run(client, run)
    client.set_experiment_tag(experiment_id, store.LAYOUT_TAG, store.LAYOUT)


def _move_out_of_shared(
    client: "MlflowClient", experiment: "Experiment", manifest: Manifest
) -> None:
    """Experiments used to go to /Shared, which everyone in a Databricks workspace can read."""
    if experiment.name.rpartition("/")[0] != _SHARED:
        return
    names = store.experiment_names(manifest.name, manifest.id)
    if names[0].startswith(f"{_SHARED}/"):  # the user has chosen that folder
        return
    for name in names:
        if client.get_experiment_by_name(name) is None:
            client.rename_experiment(experiment.experiment_id, name)
            return
    raise InputError(f"{experiment.name} cannot leave {_SHARED}, because {names[-1]} is taken")


def _claim_old_description(client: "MlflowClient", experiment: "Experiment") -> None:
    """Our lines had no checksums. They were a link, followed by the attached `table.md`."""
    if experiment.tags.get(OWN_LINES_TAG):
        return
    lines = experiment.tags.get(DESCRIPTION_TAG, "").splitlines()
    own = [line for line in lines if line.startswith(_OLD_OPENING)]
    if not own:
        return
    if store.ATTACHED_TAG in experiment.tags:
        own += _attached_table(client, experiment.tags[store.ATTACHED_TAG]).splitlines()
    client.set_experiment_tag(experiment.experiment_id, OWN_LINES_TAG, checksums(own))


def _attached_table(client: "MlflowClient", run_id: str) -> str:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            file = client.download_artifacts(run_id, f"{store.ATTACHED}/table.md", scratch)
            return Path(file).read_text("utf-8")
    except Exception:  # whatever a server or a disk can raise; the table then counts as the user's
        logging.getLogger(__name__).info("run %s has no table.md", run_id, exc_info=True)
        return ""


def _migrate_run(client: "MlflowClient", run: "Run") -> None:
    tags = run.data.tags
    if tags.get(store.WRITTEN_TAG) != "true":  # which only the first release wrote
        return
    # A name could end in "(superseded)", and no tag said that this ending was ours.
    if tags.get("stage") == "superseded" and store.MARK_TAG not in tags:
        client.set_tag(run.info.run_id, store.MARK_TAG, "superseded")
    # A parent had its means at one step for each seed, which MLflow draws as a curve.
    if store.PARENT_TAG not in tags and run.data.metrics:
        client.set_tag(run.info.run_id, store.CURVES_TAG, store.STALE)
