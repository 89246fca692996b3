"""The other studies in a folder of results, and finding their runs without reading them all."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.provenance import source_digest
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord, file_name

_FEWEST_RUNS = 100  # that are worth an index on disk


class _Index(BaseModel):
    """`<out>/.<name>.index`. Any study may write it, and what it points to is checked."""

    origin: str
    files: dict[str, tuple[int, int, str]] = {}  # each record's size, time and address


def address(key: str, seed: int, of_search: bool) -> str:
    """Equal for runs that can stand for each other. A search's run never stands for a final one."""
    return f"{key}/{seed}/{'search' if of_search else 'final'}"


@dataclass(frozen=True)
class Neighbour:
    """It may be running, or be damaged or deleted at any time, so what cannot be read is absent."""

    folder: StudyFolder
    manifest: Manifest

    def read(self, names: Iterable[str], curves: bool = True) -> Iterator[RunRecord]:
        paths = (self.folder.state / "runs" / name for name in names)
        with suppress(InputError):
            for run in self.folder.read_records(paths, curves, on_damaged=lambda _: None):
                run.inputs = self.manifest.inputs_of(run)
                yield run

    def records_of(self, variant: str) -> list[RunRecord]:
        paths = (self.folder.state / "runs").glob(f"{file_name(variant)}-*.json")
        return [run for run in self.read(path.name for path in paths) if run.variant == variant]

    def addresses(self, save: bool) -> dict[str, list[str]]:
        """The names of the records' files. Only those that the index does not know are read."""
        path = self.folder.path.with_name(f".{self.folder.path.name}.index")
        origin = f"{source_digest()}/{self.manifest.id}"
        known = _Index(origin=origin)
        with suppress(OSError, ValueError):
            if (saved := _Index.model_validate_json(path.read_bytes())).origin == origin:
                known = saved
        states = _states(self.folder.state / "runs")
        files = {name: line for name, line in known.files.items() if states.get(name) == line[:2]}
        for run in self.read(sorted(states.keys() - files.keys()), curves=False):
            if (name := f"{run.id}.json") in states:
                files[name] = (*states[name], address(run.key, run.seed, run.of_search))
        if save and files != known.files and len(files) >= _FEWEST_RUNS:
            with suppress(OSError):
                write_atomically(path, _Index(origin=origin, files=files).model_dump_json())
        names = defaultdict(list)
        for name, (*_, place) in sorted(files.items()):
            names[place].append(name)
        return dict(names)


def neighbours(folder: StudyFolder) -> list[Neighbour]:
    """By name. What `--fresh` has set aside is not among them."""
    found = []
    for path in sorted(folder.path.parent.glob("[!.]*/")):
        if path.resolve() != folder.path.resolve():
            with suppress(InputError, OSError):
                manifest = (other := StudyFolder(path)).manifest()
                if not re.fullmatch(rf"{re.escape(manifest.name)}\.\d{{8}}-\d{{6}}", path.name):
                    found.append(Neighbour(other, manifest))
    return found


def _states(runs: Path) -> dict[str, tuple[int, int]]:
    states = {}
    with suppress(OSError), os.scandir(runs) as files:
        for file in files:
            if file.name.endswith(".json"):
                states[file.name] = ((stat := file.stat()).st_size, stat.st_mtime_ns)
    return states
