"""A study's share of the machine, or of the cluster that it has joined."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray

from capsweep.executors.ray import private
from capsweep.executors.sharing.board import Board, MachineStore
from capsweep.executors.sharing.share import Share

_NAMESPACE = b"capsweep-claims"


@contextmanager
def sharing(joined: bool) -> Iterator[Share]:
    name = uuid.uuid4().hex
    board = Board(_ClusterStore(name) if joined else MachineStore(name))
    this_ray = "cluster" if joined else ray.get_runtime_context().get_node_id()
    with board.kept_up():
        yield Share(board, name, this_ray)


class _ClusterStore:
    """Ray's own key-value store, which every driver reaches, whoever started it on any node."""

    def __init__(self, name: str) -> None:
        self._key = name.encode()

    def put(self, text: str) -> None:
        with suppress(ray.exceptions.RayError):
            private.put_value(self._key, text, namespace=_NAMESPACE)

    def remove(self) -> None:
        with suppress(ray.exceptions.RayError):
            private.delete_value(self._key, namespace=_NAMESPACE)

    def others(self) -> list[str]:
        texts = []
        with suppress(ray.exceptions.RayError):
            for key in private.list_keys(b"", namespace=_NAMESPACE):
                value = private.get_value(key, namespace=_NAMESPACE)
                if value and key != self._key:
                    texts.append(value.decode())
        return texts
