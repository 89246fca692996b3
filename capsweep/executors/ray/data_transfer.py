"""Getting a user's decoded images to the workers, with no shared disk assumed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock, Timeout

from capsweep import heartbeat
from capsweep.data.images import Images, LazyPixels
from capsweep.data.own.pixel_file import PixelFile, cache_folder
from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.executors.job import Job
from capsweep.executors.ray.nodes import on_node
from capsweep.executors.ray.workplace import Workplace

_BLOCK_BYTES = 2**25
_LOCK_SECONDS = 60


def for_shipping(data: Splits) -> Splits:
    """Small sets go through Ray's object store, and large ones are mapped on each node."""
    given = os.environ.get("CAPSWEEP_MAP_ABOVE_MB", "512")
    if not given.isdecimal():
        raise InputError(f"CAPSWEEP_MAP_ABOVE_MB is {given!r}, not a whole number")

    def small_loaded(images: Images) -> Images:
        sizes = [file.size for file in _files(images)]
        return images.loaded() if sizes and max(sizes) <= int(given) * 2**20 else images

    return data.mapped(small_loaded)


def start_file_server(data: Mapping[str, Splits]) -> Any:
    """An actor on this node that serves the large files, or `None` if there are none."""
    paths = {}
    for splits in data.values():
        for file in _all_files(splits):
            paths[file.key] = file.path
    here = ray.get_runtime_context().get_node_id()
    return on_node(_FileServer, here).remote(paths) if paths else None


def _all_files(data: Splits) -> list[PixelFile]:
    files = []
    for part in data.parts():
        files += _files(part)
    return files


def _files(images: Images) -> list[PixelFile]:
    """The file behind these images, or behind those that they are generated from, if any."""
    if not isinstance(images.pixels, LazyPixels):
        return []
    maker = images.pixels.maker
    if isinstance(maker, PixelFile):
        return [maker]
    return _files(maker.originals)  # type: ignore[attr-defined]


def _fetched(key: str, file_server: Any) -> Path:
    """The path of a file in this node's cache, to which one of its workers fetches it."""
    path = cache_folder() / "fetched" / f"{key}.pixels"
    path.parent.mkdir(parents=True, exist_ok=True)
    while not path.exists():
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), _LOCK_SECONDS):
            if not path.exists():
                _download(key, file_server, path)
        heartbeat.beat()  # waiting is no hang, since the worker that has the lock is watched too
    return path


def _download(key: str, file_server: Any, path: Path) -> None:
    with path.with_suffix(".partial").open("wb") as file:
        while block := ray.get(file_server.read.remote(key, file.tell())):
            file.write(block)
            heartbeat.beat()
    path.with_suffix(".partial").replace(path)


class _FileServer:
    """Keeps the files open, so that they outlast a change to the cache."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.files = {key: path.open("rb") for key, path in paths.items()}

    def read(self, key: str, start: int) -> bytes:
        self.files[key].seek(start)
        return self.files[key].read(_BLOCK_BYTES)


@dataclass(frozen=True)
class WorkerInputs:
    """What every worker needs besides its job. Ray copies a data set to a node once."""

    data: Mapping[str, "ray.ObjectRef[Splits]"]
    workplace: Workplace
    file_server: Any  # serves data sets that are too large for that
    drivers_node: str
    selector: dict[str, str] = field(default_factory=dict)  # the nodes that workers may use

    def unpack(self, job: Job) -> Splits:
        """Make this process ready for the job, and return its data."""
        self.workplace.enter()
        data = ray.get(self.data[job.config.data.split_key])
        for file in _all_files(data):
            if not file.path.is_file():
                file.path = _fetched(file.key, self.file_server)
        return data

    def other_node(self) -> str:
        """This node's address, unless it is the driver's node."""
        at_home = ray.get_runtime_context().get_node_id() == self.drivers_node
        return "" if at_home else ray.util.get_node_ip_address()
