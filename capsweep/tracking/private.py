"""Every private part of MLflow that is used. A test calls each, so an upgrade fails there."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from sqlalchemy import event


def create_database(uri: str, artifacts: Path) -> None:
    """A client would make one too, but keep it open, and put artifacts in the current folder.

    The caller flushes the file, once instead of after each of MLflow's hundreds of statements.
    """
    engine = SqlAlchemyStore._get_or_create_engine(uri)
    engine.dispose()
    event.listen(engine, "connect", _do_not_wait_for_the_disk)
    SqlAlchemyStore(uri, artifacts.as_uri())
    engine.dispose()


def _do_not_wait_for_the_disk(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA synchronous = OFF")


def drop_connections(uri: str) -> None:
    """MLflow remembers open files and artifact folders, even once they are replaced or moved."""
    _artifact_repos_cache.clear()
    engine = SqlAlchemyStore._engine_map.get(uri)
    if engine:
        engine.dispose()


def delete_artifacts(root: str, path: str, tracking_uri: str) -> None:
    """The client can add and read artifacts, but not delete them."""
    get_artifact_repository(root, tracking_uri).delete_artifacts(path)


def requirements_unchecked() -> AbstractContextManager[Any]:
    """To check a model's requirements, MLflow reads the file list of every installed package."""
    return patch("mlflow.utils.environment.warn_dependency_requirement_mismatches")


def server_app(uri: str, artifacts: Path, script: Callable[[], str]) -> Any:
    """What `mlflow server` serves, with a script that runs before MLflow's own in the browser."""
    from mlflow.server import constants

    root = "mlflow-artifacts:/"
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = root
    os.environ[constants.SERVE_ARTIFACTS_ENV_VAR] = "true"
    os.environ[constants.ARTIFACTS_DESTINATION_ENV_VAR] = artifacts.as_uri()

    from mlflow.server import app, fastapi_app, handlers

    handlers.initialize_backend_stores(uri, uri, root)
    page = Path(str(app.static_folder), "index.html").read_text("utf-8")
    app.view_functions["serve"] = lambda: page.replace("<head>", f"<head>{script()}", 1)
    return fastapi_app.app
