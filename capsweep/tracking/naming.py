"""Finding a study's MLflow experiment, or making it under a name that is free."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from capsweep.records.folder import aside_name
from capsweep.records.manifest import Manifest
from capsweep.tracking import store
from capsweep.tracking.view import view_of

_CREATED_TAG = "capsweep.created"


def find(client: MlflowClient, manifest: Manifest) -> Experiment | None:
    """By a tag, since the user may have renamed it."""
    names = store.experiment_names(manifest.name, manifest.id)
    is_own = f"tags.`{store.STUDY_TAG}` = '{manifest.id}'"
    found = client.search_experiments(ViewType.ALL, filter_string=is_own)
    if not found:
        return None
    return max(found, key=lambda one: (one.lifecycle_stage == "active", one.name in names))


def find_or_create(client: MlflowClient, manifest: Manifest, out: Path) -> str:
    """The experiment's id."""
    experiment = find(client, manifest)
    if experiment is None:
        return _create(client, manifest, out, store.experiment_names(manifest.name, manifest.id))
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    view = view_of(manifest)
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
        store.VIEW_TAG: view_of(manifest),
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
