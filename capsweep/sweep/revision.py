"""Bringing a study's folder in line with the study as it now is. No record is ever deleted."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from capsweep.data.splits import Splits
from capsweep.formatting import count, listed
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.study.study import Study
from capsweep.sweep import repair
from capsweep.sweep.data_checks import initial_digests
from capsweep.sweep.inheritance import Inheritance
from capsweep.sweep.reuse import StoredRuns
from capsweep.sweep.row import Row, supersede


class Revision:
    """What is kept, superseded, brought back and taken over. Only `save` writes.

    What applies is worked out from the records each time, so a study that changes back, or that is
    killed half-way through a change, needs no account of how it got there.
    """

    def __init__(
        self,
        study: Study,
        data: Mapping[str, Splits],
        folder: StudyFolder,
        records: list[RunRecord],
        fresh: bool = False,
        writing: bool = True,
    ) -> None:
        self.folder, self.manifest = folder, Manifest.of(study, data, initial_digests)
        self.manifest.fresh = fresh
        self._earlier = earlier = folder.manifest() if folder.exists() else None
        self._stored_as = {run.id: _standing(run) for run in records}
        own: dict[str, list[RunRecord]] = defaultdict(list)
        for run in records:
            run.inputs = earlier.inputs_of(run) if earlier else run.inputs
            own[run.variant].append(run)
        self.rows = [Row(v, self.manifest.variants[v.name], data) for v in study.variants]
        for row in self.rows:
            row.sort(own[row.variant.name])
        supersede(run for run in records if run.variant not in self.manifest.variants)
        self._changes = list(earlier.conflicts(self.manifest)) if earlier else []
        self._changed_rows = self._continue(earlier, records) if earlier else set()

        self.stored = StoredRuns(folder, self.manifest, records, writing)
        inheritance = Inheritance(self.stored, own)
        self.inherited = [run for row in self.rows for run in inheritance.give(row)]
        self.records = [*records, *self.inherited]
        for row in self.rows:
            self._cover(row)
            for run in row.records if row.variant.search is None else ():
                row.reinstate(run)
        self.study = replace(study, variants=tuple(row.variant for row in self.rows))

    @property
    def applying(self) -> list[RunRecord]:
        return [run for row in self.rows for run in row.records]

    def save(self) -> None:
        """Runs leave the table before the manifest changes, and others enter it only after."""
        folder = self.folder
        altered = [run for run in self.records if self._stored_as.get(run.id) != _standing(run)]
        folder.open(self._earlier or self.manifest)
        repair.set_orphans_aside(folder, self._changed_rows)
        entering = {run.id for run in altered if run.stage != "superseded" and self._moved(run)}
        for run in altered:
            if run.id not in entering:
                folder.save(run)
        if self._changes:
            (folder.path / "best.yaml").unlink(missing_ok=True)
        folder.save_manifest(self.manifest)
        for run in altered:
            if run.id in entering:
                folder.save(run)

    def lines(self) -> Iterator[str]:
        """For the user; none if the study is as it was, and takes nothing over."""
        if self._changes:
            yield f"The study has changed: {listed(self._changes)}"
        moved = [run for run in self.records if run.id in self._stored_as and self._moved(run)]
        if superseded := sum(run.stage == "superseded" for run in moved):
            yield (
                f"Superseded: {count(superseded, 'run')}. Superseded runs are kept, and come back "
                "if the study changes back"
            )
        if back := len(moved) - superseded:
            yield f"No longer superseded: {count(back, 'run')}"
        if self.inherited:
            yield f"Reused from the same search: {count(len(self.inherited), 'run')}"
        intact = (row for row in self.rows if not row.retired & {run.trial for run in moved})
        if names := [row.variant.name for row in intact if self._has_no_trial_left(row)]:
            yield (
                f"The trials of {listed(names)} are kept, and already fill the budget. Raise "
                "search.trials for new ones in the new space"
            )

    def _moved(self, run: RunRecord) -> bool:
        return run.id not in self._stored_as or self._stored_as[run.id][0] != run.stage

    def _continue(self, earlier: Manifest, records: list[RunRecord]) -> set[str]:
        """Make the manifest that of the same study. Returns the rows that get a new edition."""
        manifest, rows = self.manifest, self.manifest.variants
        manifest.id, manifest.created, manifest.fresh = earlier.id, earlier.created, earlier.fresh
        manifest.began_in = earlier.began_in
        entries = (earlier.dropped | earlier.variants).items()
        manifest.dropped = {name: entry for name, entry in entries if name not in rows}
        changed = {*earlier.changes(manifest), *(rows.keys() - earlier.variants.keys())}
        changed |= {run.variant for run in records if self._moved(run)}
        for name, entry in rows.items():
            is_new = name in changed
            entry.edition = uuid.uuid4().hex[:8] if is_new else earlier.variants[name].edition
        return changed

    def _cover(self, row: Row) -> None:
        """Give the row the seeds and trials that it already has, which stay in the table."""
        variant, search = row.variant, row.variant.search
        started = len({run.trial for run in row.records if run.of_search})
        if search and started > search.trials:
            search = search.model_copy(update={"trials": started})
        seeds = {run.seed for run in row.records if not run.of_search}
        seeds = (seeds | self.folder.damaged_seeds(variant.name)) - {*variant.seeds}
        seeds -= {*search.all_seeds} if search else set()
        if seeds or search != variant.search:
            row.variant = replace(variant, seeds=(*variant.seeds, *sorted(seeds)), search=search)
            row.entry.settings, row.entry.most_runs = row.variant.to_tree(), row.variant.most_runs

    def _has_no_trial_left(self, row: Row) -> bool:
        """Whether the row's space has changed, but no new trial will be made in it."""
        variant = row.variant
        if not (self._earlier and variant.name in self._earlier.variants and variant.search):
            return False
        was = self._earlier.variants[variant.name].settings.get("search", {}).get("space")
        trials = len({run.trial for run in row.records})
        is_new = was != row.entry.settings["search"]["space"]
        return is_new and variant.search.trials <= trials < variant.space_size


def _standing(run: RunRecord) -> tuple[object, ...]:
    """What a revision may alter, and must then save."""
    return run.stage, run.inputs, run.chosen, run.looks, run.edition, run.validated_by, run.outdated
