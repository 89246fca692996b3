"""Finding a study's MLflow experiment, or making it under a name that is free."""

import json
from pathlib import Path

from mlflow import MlflowClient

from capsweep.metrics import MAIN
from capsweep.records.folder import aside_name
from capsweep.records.manifest import Manifest
from capsweep.records.mlflow import store

_MOST_COLUMNS = 12


def find_or_create(client: MlflowClient, manifest: Manifest, out: Path, server: str | None) -> str:
    """An experiment of the same name from another folder's study is never written to."""
    plain_name = store.experiment_name(manifest.name, server)
    own_name = f"{plain_name}.{manifest.id[:8]}"
    for name in (own_name, plain_name):
        found = client.get_experiment_by_name(name)
        if found and found.tags.get(store.STUDY_TAG) == manifest.id:
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            return found.experiment_id
    if (
        found
        and not server
        and found.lifecycle_stage != "deleted"
        and store.STUDY_TAG in found.tags
    ):
        # Its folder was set aside or deleted, since this study now has that path.
        aside = aside_name(found.name, float(found.tags.get("capsweep.created", 0)))
        if client.get_experiment_by_name(aside) is None:
            client.rename_experiment(found.experiment_id, aside)
            found = None
    artifacts = None if server else (out / store.ARTIFACTS / manifest.id).as_uri()
    tags = {
        store.STUDY_TAG: manifest.id,
        "capsweep.created": str(manifest.created),
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{store.VIEW}": _view(manifest),
    }
    return client.create_experiment(own_name if found else plain_name, artifacts, tags)


def _view(manifest: Manifest) -> str:
    """The columns that `capsweep ui` links to; MLflow by itself shows no metric or setting."""
    searched = (
        entry.settings.get("search", {}).get("space", {}) for entry in manifest.variants.values()
    )
    settings = list(dict.fromkeys(key for space in searched for key in space))[:_MOST_COLUMNS]
    metrics = [f"{MAIN}_mean", "test_error_mean", "test_error_std", MAIN, "test_error"]
    columns = [*(f"metrics.`{name}`" for name in metrics), *(f"params.`{key}`" for key in settings)]
    return json.dumps({"selectedColumns": [*columns, "tags.`status`"]})
