"""Finding a study's MLflow experiment, or making it under a name that is free."""

import json
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from capsweep.metrics import MAIN
from capsweep.records.folder import aside_name
from capsweep.records.manifest import Manifest
from capsweep.tracking import store

_CREATED_TAG = "capsweep.created"
_MOST_SETTINGS = 12
_NAME_COLUMN = "attributes.`Run Name`"


def find_or_create(client: MlflowClient, manifest: Manifest, out: Path) -> str:
    """The experiment's id. It is found by a tag, since the user may have renamed it."""
    names = store.experiment_names(manifest.name, manifest.id)
    is_own = f"tags.`{store.STUDY_TAG}` = '{manifest.id}'"
    found = client.search_experiments(ViewType.ALL, filter_string=is_own)
    if not found:
        return _create(client, manifest, out, names)
    experiment = max(found, key=lambda one: (one.lifecycle_stage == "active", one.name in names))
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    view = _view(manifest)
    if experiment.tags.get(store.VIEW_TAG) != view:
        client.set_experiment_tag(experiment.experiment_id, store.VIEW_TAG, view)
    return experiment.experiment_id


def _create(client: MlflowClient, manifest: Manifest, out: Path, names: tuple[str, str]) -> str:
    """Another study's experiment of the same name is never written to."""
    name, name_with_id = names
    is_embedded = store.own_server() is None
    namesake = client.get_experiment_by_name(name)
    if namesake and not (is_embedded and _set_aside(client, namesake)):
        name = name_with_id
    artifacts = (out / store.ARTIFACTS / manifest.id).as_uri() if is_embedded else None
    tags = {
        store.STUDY_TAG: manifest.id,
        store.LAYOUT_TAG: store.LAYOUT,
        store.VIEW_TAG: _view(manifest),
        _CREATED_TAG: str(manifest.created),
        "mlflow.experimentKind": "custom_model_development",
    }
    return client.create_experiment(name, artifacts, tags)


def _set_aside(client: MlflowClient, experiment: Experiment) -> bool:
    """Rename the experiment of the study that had this folder before. Returns whether it could."""
    if experiment.lifecycle_stage == "deleted" or store.STUDY_TAG not in experiment.tags:
        return False
    aside = aside_name(experiment.name, float(experiment.tags.get(_CREATED_TAG, 0)))
    if client.get_experiment_by_name(aside) is not None:
        return False
    client.rename_experiment(experiment.experiment_id, aside)
    return True


def _view(manifest: Manifest) -> str:
    """The columns of the table of runs; MLflow by itself shows no metric or setting."""
    searched = {}
    for entry in manifest.variants.values():
        searched.update(entry.settings.get("search", {}).get("space", {}))
    settings = [f"params.`{key}`" for key in searched]
    columns = [
        "tags.`stage`",
        "metrics.`n`",
        f"metrics.`{MAIN}_mean`",
        "metrics.`test_error_mean`",
        "metrics.`test_error_std`",
        "tags.`cause`",
        *settings[:_MOST_SETTINGS],
        f"metrics.`{MAIN}`",
        "metrics.`test_error`",
        "tags.`status`",
    ]
    widths = {}  # in pixels, of which a letter takes about 8
    for column in columns:
        heading = column.split("`")[1]
        widths[column] = max(60, 8 * len(heading) + 44)
    longest_name = max(len(name) for name in manifest.variants)
    widths[_NAME_COLUMN] = min(500, 8 * longest_name + 230)  # with room for its marks
    widths["tags.`stage`"] = 110
    widths["tags.`cause`"] = 220
    order = [_NAME_COLUMN, "runDateAndNestInfo", *columns]
    return json.dumps({"selectedColumns": columns, "columnOrder": order, "columnWidths": widths})
