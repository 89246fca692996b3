"""Runs of the other studies in the same `--out`. They are copied, so each folder stands alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from capsweep.planning import retries
from capsweep.planning.admission import Origin
from capsweep.planning.plan import Slot, Work, can_serve, progress
from capsweep.planning.runs import Address, Place, Score, StoredRun
from capsweep.planning.spec import RowSpec
from capsweep.records.checkpoint_header import saved_history
from capsweep.records.fact_files import checksum
from capsweep.records.folder import StudyFolder
from capsweep.records.migrate import Present
from capsweep.records.neighbours import Neighbour, neighbours
from capsweep.sweep.ledger import Ledger


class Borrower:
    """It only adds facts. The plan then reuses them, as it does the study's own."""

    def __init__(self, ledger: Ledger, folder: StudyFolder, present: Present) -> None:
        self._ledger = ledger
        self._folder = folder
        self._present = present
        self._sought: set[Place] = set()

    @cached_property
    def _neighbours(self) -> list[Neighbour]:
        return neighbours(self._folder, self._present)

    def origins(self, row: RowSpec) -> Iterator[Origin]:
        """The rows of other studies that this one is a copy of. A fresh study is a copy of none."""
        if self._ledger.manifest.fresh:
            return
        for other in self._neighbours:
            for name, theirs in (other.manifest.dropped | other.manifest.variants).items():
                if theirs.lineage != row.lineage:
                    continue
                for run in other.facts.runs.values():
                    self._ledger.check_files(run.read)
                yield Origin(name, theirs, other.facts)

    def runs_on(self, row: RowSpec) -> Iterator[StoredRun]:
        """Those of the studies that have used the row's splits. A fresh study knows of none."""
        if self._ledger.manifest.fresh:
            return
        for other in self._neighbours:
            theirs = other.manifest.dropped | other.manifest.variants
            if any(one.data == row.data for one in theirs.values()):
                for run in other.facts.runs.values():
                    self._ledger.check_files(run.read)
                    yield run

    def borrow(self, work: Work) -> bool:
        """Copy the runs that would save some of this work. Returns whether there were any."""
        found = False
        for slot in work.slots:
            if work.trains and slot.place not in self._sought:
                self._sought.add(slot.place)
                found = self._borrow_for(slot, work) or found
        return found

    def _borrow_for(self, slot: Slot, work: Work) -> bool:
        facts = self._ledger.facts
        row = self._ledger.manifest.variants[slot.place.row]
        offers = []
        for other in self._neighbours:
            for run in other.runs_at(Address(work.key, slot.place.seed, slot.place.final)):
                self._ledger.check_files(run.read)
                if self._may_serve(run, row):
                    copy = replace(
                        run,
                        name=self._ledger.free_name(slot.place),
                        place=slot.place,
                        chosen=work.chosen,
                        source=f"{other.folder.path.name}/{run.name}",
                    )
                    offers.append((other, run, copy))
        offers.sort(key=lambda offer: progress(offer[2], facts), reverse=True)

        for other, run, copy in offers:
            if progress(copy, facts) <= progress(slot.run, facts):
                break
            if not run.place.final or run.diverged:
                self._ledger.add(copy)
                return True
            if saved_history(other.folder.checkpoint(run)) == run.history:
                self._copy_a_final_run(other, run, copy, row)
                return True
        return False

    def _may_serve(self, run: StoredRun, row: RowSpec) -> bool:
        manifest = self._ledger.manifest
        was_trained_since = run.source is None and run.started > manifest.created
        if manifest.fresh and not was_trained_since:
            return False
        if run.place.final and run.status == "running":
            return False
        if run.diverged and retries.may_blame_a_fast_path(run, row):
            return False
        return can_serve(run, row)

    def _copy_a_final_run(
        self, other: Neighbour, run: StoredRun, copy: StoredRun, row: RowSpec
    ) -> None:
        """With just the scores that this row asks for. Its files are written before its record."""
        scores = []
        predictions: dict[str, bytes] = {}
        for score in other.scores_of(run):
            files = _predictions(score, other.folder.predictions(run))
            if row.scores_tests and row.asks_for(score) and files is not None:
                scores.append(replace(score, run=copy.name))
                predictions |= files

        folder = self._ledger.folder
        if folder is not None:
            pictures = other.folder.pictures(run).glob("*.png")
            folder.save_checkpoint(copy, other.folder.checkpoint(run).read_bytes())
            folder.save_pictures(copy, {file.name: file.read_bytes() for file in pictures})
            folder.save_predictions(copy, predictions)
        self._ledger.add(*scores, copy)


def _predictions(score: Score, files: dict[str, Path]) -> dict[str, bytes] | None:
    """`None` if one of them is lost, or is of another score."""
    found = {}
    for name, expected in score.predictions.items():
        if name not in files:
            return None
        found[name] = files[name].read_bytes()
        if checksum(found[name]) != expected:
            return None
    return found
