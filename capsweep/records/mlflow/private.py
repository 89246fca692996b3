"""Every private part of MLflow that is used. A test calls each, so an upgrade fails there."""

from pathlib import Path

from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from mlflow.utils.file_utils import local_file_uri_to_path


def create_database(uri: str, artifacts: Path) -> None:
    SqlAlchemyStore(uri, artifacts.as_uri()).engine.dispose()


def drop_connections(uri: str) -> None:
    """MLflow remembers open files and artifact folders, even once they are replaced or moved."""
    _artifact_repos_cache.clear()
    if engine := SqlAlchemyStore._engine_map.get(uri):
        engine.dispose()


def local_path(uri: str) -> Path:
    return Path(local_file_uri_to_path(uri))
