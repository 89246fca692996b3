"""The other studies in a folder of results, and finding their runs without reading them all."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from capsweep.errors import InputError
from capsweep.planning.facts import Facts
from capsweep.planning.runs import Address, Score, StoredRun
from capsweep.records import migrate
from capsweep.records.fact_files import address_id
from capsweep.records.folder import StudyFolder


class Neighbour:
    """It may be running, or be damaged or deleted at any time, so what cannot be read is absent."""

    def __init__(self, folder: StudyFolder, present: migrate.Present | None) -> None:
        self.folder = folder
        self.manifest = folder.manifest()
        self._converted: Facts | None = None
        if migrate.is_needed(self.manifest):
            self.manifest, facts = folder.read(_pass_over, present)
            self._converted = Facts(facts)

    @cached_property
    def facts(self) -> Facts:
        if self._converted is not None:
            return self._converted
        try:
            return Facts(self.folder.files.read(_pass_over))
        except InputError:
            return Facts()

    def runs_at(self, address: Address) -> list[StoredRun]:
        if self._converted is not None:
            return self._converted.runs_at(address)
        paths = self._files.get(address_id(address), [])
        try:
            runs = list(self.folder.files.read_runs(paths, _pass_over))
        except InputError:
            return []
        return [run for run in runs if run.address == address]

    def scores_of(self, run: StoredRun) -> list[Score]:
        if self._converted is not None:
            return self._converted.scores_of(run)
        files = self.folder.files
        try:
            scores = list(files.read_scores(files.score_files(run.name), _pass_over))
        except InputError:
            return []
        return Facts([run, *scores]).scores_of(run)

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        by_address = defaultdict(list)
        for path in self.folder.files.run_files():
            by_address[path.stem.rpartition(".")[2]].append(path)
        return by_address


def neighbours(folder: StudyFolder, present: migrate.Present | None = None) -> list[Neighbour]:
    """By name. What `--fresh` has set aside is not among them."""
    found = []
    for path in sorted(folder.path.parent.glob("[!.]*/")):
        if path.resolve() == folder.path.resolve():
            continue
        with suppress(InputError, OSError):
            other = StudyFolder(path)
            aside = rf"{re.escape(other.manifest().name)}\.\d{{8}}-\d{{6}}"
            if not re.fullmatch(aside, path.name):
                found.append(Neighbour(other, present))
    return found


def _pass_over(_: Path) -> None:
    """Its own study mends it."""
