"""A study's facts while it is open, and the plan of each row as they grow."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from capsweep import reads
from capsweep.planning.facts import Fact, Facts
from capsweep.planning.plan import Plan, plan_and_decide
from capsweep.planning.runs import Place, Score, StoredRun
from capsweep.planning.usage import Usage, usages
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord, place_id
from capsweep.records.view import dropped_records, records_of

Watcher = Callable[[str, Plan, list[RunRecord]], None]  # a row's name, plan and changed records


class Ledger:
    """Every new fact goes through here. Until it is given a folder, it keeps them in memory."""

    def __init__(self, manifest: Manifest, facts: Facts, roots: dict[str, Path]) -> None:
        """`roots` has the folder of each of the user's models, by import path."""
        self.manifest = manifest
        self.facts = facts
        self.folder: StudyFolder | None = None
        self.watchers: list[Watcher] = []
        self.on_new_files: Callable[[dict[str, str]], None] = lambda _: None
        self._roots = roots
        self._unsaved: list[Fact] = []
        self._plans: dict[str, Plan] = {}
        self._rows_by_key: dict[str, set[str]] = defaultdict(set)  # those that may train it
        self._shown: dict[str, dict[Place, tuple[Usage, int]]] = defaultdict(dict)

    def save_to(self, folder: StudyFolder) -> None:
        """The facts that have been added, and all from now on."""
        self.folder = folder
        self._save(self._unsaved)
        self._unsaved = []

    def add(self, *facts: Fact) -> None:
        self._save(facts)
        for fact in facts:
            self.facts.add(fact)
            if isinstance(fact, StoredRun):
                self._outdate(self._rows_by_key[fact.key])
            elif not isinstance(fact, Score):
                self._outdate([fact.row])
            elif fact.run in self.facts.runs:
                self._outdate(self._rows_by_key[self.facts.runs[fact.run].key])

    def plan(self, name: str) -> Plan:
        """A row's plan. Decisions that follow from the facts are logged, and watchers are told."""
        if name not in self._plans:
            plan, decisions = plan_and_decide(name, self.manifest.variants[name], self.facts)
            self._save(decisions)
            self._plans[name] = plan
            for work in plan.work:
                self._rows_by_key[work.key].add(name)
            for one in plan.rounds:
                self._rows_by_key[one.proposal.key].add(name)
            if self.watchers:
                records = self._changed_records(name)
                for watcher in self.watchers:
                    watcher(name, plan, records)
        return self._plans[name]

    def plan_anew(self) -> None:
        """After a change to the manifest, or to what is known to be lost."""
        self._plans.clear()

    def usages(self, name: str) -> list[Usage]:
        return usages(name, self.manifest.variants[name].search, self.plan(name), self.facts)

    def is_wanted(self, run: StoredRun) -> bool:
        """Whether any row's plan has work for it, or its searcher may resume it."""
        for name in list(self._rows_by_key[run.key]):
            plan = self.plan(name)
            for work in plan.work:
                if any(slot.name == run.name for slot in work.slots):
                    return True
            for one in plan.rounds:
                paused = one.runs.get(run.seed) if one.status != "failed" else None
                if paused and paused.name == run.name and run.status == "running":
                    return True
        return False

    def records(self) -> list[RunRecord]:
        """All of them. From now on, watchers get those that change."""
        self._shown.clear()
        records = []
        for name in self.manifest.variants:
            records += self._changed_records(name)
        return records + dropped_records(self.manifest, self.facts)

    def free_name(self, place: Place) -> str:
        """For the files of a new run."""
        name = place_id(place)
        copies = 1
        while name in self.facts.runs:
            copies += 1
            name = f"{place_id(place)}-{copies}"
        return name

    def check_files(self, names: Iterable[str]) -> None:
        """Tell the rows what these files of their models hold now, unless they know already."""
        new = {}
        for name in names:
            owner = reads.owner_of(name)
            if owner not in self._roots:
                continue
            for row in self.manifest.variants.values():
                if owner in row.sources and name not in row.read:
                    row.read[name] = reads.file_digest(reads.path_of(name, self._roots[owner]))
                    new[name] = row.read[name]
        if new:
            self.on_new_files(new)

    def _changed_records(self, name: str) -> list[RunRecord]:
        shown = self._shown[name]
        changed = []
        for usage in self.usages(name):
            state = (usage, len(self.facts.scores_of(usage.run)))
            if shown.get(usage.place) != state:
                shown[usage.place] = state
                changed.append(usage)
        return records_of(changed, self.manifest.variants[name], self.facts)

    def _outdate(self, rows: Iterable[str]) -> None:
        for name in rows:
            self._plans.pop(name, None)

    def _save(self, facts: Sequence[Fact]) -> None:
        if self.folder is None:
            self._unsaved += facts
            return
        decisions = [fact for fact in facts if not isinstance(fact, StoredRun | Score)]
        if decisions:
            self.folder.files.append(decisions)
        for fact in facts:
            if isinstance(fact, StoredRun | Score):
                self.folder.files.write(fact)
