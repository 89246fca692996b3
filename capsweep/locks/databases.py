"""SQLite on a disk whose locks reach one node only, where two writers would corrupt a database.

There, a connection holds a lease for as long as it is open, and lasts one transaction. Opening the
file anew is also what makes NFS show another node's changes.
"""

import functools
import sqlite3
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from capsweep.errors import InputError
from capsweep.locks.files import lease
from capsweep.locks.mounts import reach_of_locks


def connect(path: Path, target: str | None = None, **options: Any) -> sqlite3.Connection:
    """Like `sqlite3.connect`. `target` is a `file:` URI of the path."""
    if reach_of_locks(path) == "all nodes":
        return sqlite3.connect(target or path, uri=bool(target), **options)
    turn = _turn_at(path.resolve())
    turn.acquire()
    try:
        connection = sqlite3.connect(target or path, uri=bool(target), factory=_Leased, **options)
    except BaseException:
        turn.release()
        raise
    connection.turn = turn
    return connection


def prepare_sqlalchemy(path: Path) -> None:
    """Call this before MLflow opens the database. Raises `InputError` if SQLite cannot work."""
    reach = reach_of_locks(path)
    if reach == "none":
        raise InputError(
            f"SQLite needs locks, and Lustre is mounted without any at {path.parent}. "
            "Set MLFLOW_TRACKING_URI to a server, or to sqlite:/// and a path on another disk"
        )
    if reach == "this node":
        _listen_to_sqlalchemy()


@functools.cache
def _turn_at(path: Path) -> BaseFileLock:
    """One for each database, since a thread may nest its connections."""
    return lease(path.with_name(f".{path.name}"))


class _Leased(sqlite3.Connection):
    turn: BaseFileLock | None = None

    def close(self) -> None:
        super().close()
        if self.turn is not None:
            self.turn.release()
            self.turn = None


@functools.cache
def _listen_to_sqlalchemy() -> None:
    from sqlalchemy import Engine, Pool, event

    @event.listens_for(Engine, "do_connect")
    def open_in_turn(dialect: Any, _: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        if dialect.name != "sqlite" or options.get("uri") or arguments[0] == ":memory:":
            return None
        return connect(Path(arguments[0]), **options)

    @event.listens_for(Pool, "checkin")
    def close_after_use(connection: Any, record: Any) -> None:
        if isinstance(connection, _Leased):
            record.close()
