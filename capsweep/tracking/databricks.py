"""Where a study's experiment lies in a Databricks workspace, whose folders decide who reads it."""

import os
from typing import TYPE_CHECKING

from capsweep.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

_SHARED = "/Shared"  # which everyone in the workspace can read
_PATIENCE_SECONDS = 20


def folder(uri: str) -> str:
    """`$CAPSWEEP_DATABRICKS_FOLDER`, or else the user's own. Raises `InputError`."""
    chosen = os.environ.get("CAPSWEEP_DATABRICKS_FOLDER", "").strip("/")
    if chosen:
        return f"/{chosen}"
    try:
        return f"/Users/{_user(uri)}"
    except Exception as error:  # whatever a way of signing in, or a server, can raise
        raise InputError(
            "Databricks does not say who you are, so set CAPSWEEP_DATABRICKS_FOLDER to the "
            f"folder for your experiments: {error}"
        ) from None


def move_out_of_shared(client: "MlflowClient", experiment: "Experiment", names: list[str]) -> None:
    """Give an experiment that lies directly in /Shared the first of `names` that is free."""
    is_shared = experiment.name.rpartition("/")[0] == _SHARED
    if not is_shared or names[0].startswith(f"{_SHARED}/"):
        return
    for name in names:
        if client.get_experiment_by_name(name) is None:
            client.rename_experiment(experiment.experiment_id, name)
            return
    raise InputError(f"{experiment.name} cannot leave {_SHARED}, because {names[-1]} is taken")


def _user(uri: str) -> str:
    """Signs in as MLflow does: `databricks://NAME` is a profile."""
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.config import Config

    config = Config(
        profile=uri.partition("://")[2].strip("/") or None,
        http_timeout_seconds=_PATIENCE_SECONDS,
        retry_timeout_seconds=_PATIENCE_SECONDS,
    )
    name = WorkspaceClient(config=config).current_user.me().user_name
    if not name:
        raise ValueError("its answer has no name")
    return name
