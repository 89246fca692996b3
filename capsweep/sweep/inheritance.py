"""A search that was renamed or copied takes over the trials that it has made already.

The sampler alone would not come to them again if they ran in parallel, or in another space.
"""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import VariantEntry
from capsweep.records.record import RunRecord
from capsweep.sweep.reuse import StoredRuns, Twin, take_outcome
from capsweep.sweep.row import Row, by_config

_RULES = ("sampler", "sampler_seed", "objective", "pruner")


@dataclass(frozen=True)
class _Donor:
    entry: VariantEntry
    records: list[RunRecord]
    folder: StudyFolder
    study: str = ""
    is_dropped: bool = False


class Inheritance:
    """`own` has the study's records by variant, with those of the rows that it has dropped."""

    def __init__(self, stored: StoredRuns, own: Mapping[str, list[RunRecord]]) -> None:
        self._stored, self._own = stored, own
        self._searches = {entry.search_key for entry in stored.manifest.variants.values()} - {""}

    def give(self, row: Row) -> list[RunRecord]:
        """Add to the row's records, and return what was added. Nothing is saved.

        A row that has its winner takes only what its budget has room for.
        """
        before = len(row.records)
        if row.variant.search is None:
            self._note_looks(row)
            return []
        is_decided = any(r.stage == "final" and r.edition == row.entry.edition for r in row.records)
        if is_decided and len({run.trial for run in row.records}) >= row.variant.trials:
            return []
        for donor in self._donors(row, is_decided):
            takes_all = not is_decided and donor.entry.asked_trials <= row.variant.trials
            _take(row, donor, math.inf if takes_all or donor.is_dropped else row.variant.trials)
        return row.records[before:]

    def _note_looks(self, row: Row) -> None:
        """A row without a search has no trials to take, but the looks go with its runs."""
        if not row.records:
            for seed in row.variant.seeds:
                run = row.new_record("final", None, seed, {})
                if twin := self._stored.find(row, run):
                    row.note_looks([twin.record], run.key)

    def _donors(self, row: Row, is_decided: bool) -> Iterator[_Donor]:
        """A dropped row goes to the row that has just its search, or else to any that it suits."""
        stored, key = self._stored, row.entry.search_key
        for name, entry in {} if is_decided else stored.manifest.dropped.items():
            is_free = entry.search_key == key or entry.search_key not in self._searches
            if is_free and _rules(entry) == _rules(row.entry):
                yield _Donor(entry, self._own.get(name, []), stored.folder, is_dropped=True)
        for name, entry in stored.manifest.variants.items():
            if entry.search_key == key and name != row.variant.name:
                runs = [run for run in self._own.get(name, []) if run.status != "running"]
                yield _Donor(entry, runs, stored.folder)
        for other in stored.neighbours:
            for name, entry in (other.manifest.dropped | other.manifest.variants).items():
                if entry.search_key == key:
                    runs = list(filter(stored.may_serve, other.records_of(name)))
                    yield _Donor(entry, runs, other.folder, other.folder.path.name)


def _rules(entry: VariantEntry) -> list[Any]:
    return [entry.settings.get("search", {}).get(rule) for rule in _RULES]


def _take(row: Row, donor: _Donor, most: float) -> None:
    """A trial that has not ended for good leaves its number free, so the sampler draws it again."""
    assert row.variant.search is not None
    seeds = row.variant.search.trial_seeds
    own = {runs[0].key: runs for runs in by_config(row.records).values()}
    last = max({run.trial or 0 for run in row.records} | row.retired, default=-1)
    placed = [(runs, row.place(runs)) for runs in by_config(donor.records).values()]
    for runs, new in placed if any(new for _, new in placed) else ():
        row.note_looks(runs, (new or runs[0]).key)
    left_free = gap = 0
    for runs, new in placed:
        if new is None:
            continue
        ended = {run.seed: run for run in runs if _has_ended(run, donor.is_dropped)}
        if (mine := own.get(new.key)) is not None:
            gap, new.trial = 0, mine[0].trial
            if not all(run.copy_of for run in mine):  # else its copying may have been cut off
                continue
        elif len(own) + left_free >= most:
            continue
        elif not ended.keys() >= {*seeds}:
            left_free, gap = left_free + 1, gap + 1
            continue
        else:
            last = new.trial = last + gap + 1
            gap, mine = 0, own.setdefault(new.key, [])
        for seed in sorted(ended.keys() - {run.seed for run in mine}):
            source, now = ended[seed], time.time()
            times = {"started": now, "updated": now, "search_seconds": source.search_seconds}
            run = new.model_copy(update={"seed": seed, "looks": sorted(row.looks), **times})
            take_outcome(run, Twin(source, donor.folder, donor.study), source)
            mine.append(run)
            row.records.append(run)


def _has_ended(run: RunRecord, with_any_failure: bool) -> bool:
    """Another study tries a failure again unless it is lasting. A renamed row does not."""
    status = run.before[1] if run.before else run.status
    is_for_good = status != "failed" or run.lasting or with_any_failure
    return run.of_search and status != "running" and is_for_good
