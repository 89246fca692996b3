"""Where a study's experiment lies in a Databricks workspace, whose folders decide who reads it."""

import os

from capsweep.errors import InputError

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
