"""Finding a study's MLflow experiment, or making it under a name that is free."""

import json
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from capsweep.metrics import MAIN
from capsweep.records.folder import aside_name
from capsweep.records.manifest import Manifest
from capsweep.tracking import databricks, store

_MOST_SETTINGS = 12
_NAME_COLUMN = "attributes.`Run Name`"


def find_or_create(client: MlflowClient, manifest: Manifest, out: Path, server: str | None) -> str:
    """The user may have renamed it. Another study's experiment of this name is never written to."""
    plain_name = store.experiment_name(manifest.name, server)
    own_name, view = f"{plain_name}.{manifest.id[:8]}", _view(manifest)

    def preference(experiment: Experiment) -> tuple[bool, bool]:
        return experiment.lifecycle_stage == "active", experiment.name in (own_name, plain_name)

    is_own = f"tags.`{store.STUDY_TAG}` = '{manifest.id}'"
    if own := client.search_experiments(ViewType.ALL, filter_string=is_own):
        experiment = max(own, key=preference)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        if store.is_databricks(server):
            databricks.move_out_of_shared(client, experiment, [plain_name, own_name])
        if experiment.tags.get(store.VIEW_TAG) != view:
            client.set_experiment_tag(experiment.experiment_id, store.VIEW_TAG, view)
        return experiment.experiment_id
    found = client.get_experiment_by_name(plain_name)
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
        store.VIEW_TAG: view,
    }
    return client.create_experiment(own_name if found else plain_name, artifacts, tags)


def _view(manifest: Manifest) -> str:
    """The columns of the table of runs; MLflow by itself shows no metric or setting."""
    searched = (
        entry.settings.get("search", {}).get("space", {}) for entry in manifest.variants.values()
    )
    settings = list(dict.fromkeys(key for space in searched for key in space))[:_MOST_SETTINGS]
    columns = [
        "tags.`stage`",
        *(f"metrics.`{name}`" for name in ("n", f"{MAIN}_mean", "test_error_mean")),
        *("metrics.`test_error_std`", "tags.`cause`"),
        *(f"params.`{key}`" for key in settings),
        *(f"metrics.`{MAIN}`", "metrics.`test_error`", "tags.`status`"),
    ]
    widths = {column: max(60, 8 * len(column.split("`")[1]) + 44) for column in columns}
    widths[_NAME_COLUMN] = min(500, 8 * max(map(len, manifest.variants)) + 230)  # and its marks
    widths |= {"tags.`stage`": 110, "tags.`cause`": 220}
    order = [_NAME_COLUMN, "runDateAndNestInfo", *columns]
    return json.dumps({"selectedColumns": columns, "columnOrder": order, "columnWidths": widths})
