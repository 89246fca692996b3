"""All that is known in a study's folder: its runs, their scores, and its decisions."""

from collections import defaultdict
from collections.abc import Iterable

from capsweep.planning.decisions import Decision, Pointer, RowLog
from capsweep.planning.runs import Address, Score, StoredRun

Fact = StoredRun | Score | Decision


class Facts:
    """A lost or damaged file is a missing fact, and the plan asks for it again."""

    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        self.runs: dict[str, StoredRun] = {}  # by name
        self.logs: dict[str, RowLog] = {}  # by row
        self.lost_models: set[str] = set()  # the names of finished final runs
        self.lost_predictions: set[tuple[str, str]] = set()  # a run's name, and a checksum
        self._addresses: dict[Address, dict[str, StoredRun]] = defaultdict(dict)
        self._scores: dict[str, list[Score]] = defaultdict(list)
        self.add_all(facts)

    def add_all(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self.add(fact)

    def add(self, fact: Fact) -> None:
        """A run replaces its own earlier state."""
        if isinstance(fact, StoredRun):
            self.runs[fact.name] = fact
            self._addresses[fact.address][fact.name] = fact
        elif isinstance(fact, Score):
            self._scores[fact.run].append(fact)
            for checksum in fact.predictions.values():
                self.lost_predictions.discard((fact.run, checksum))
        else:
            if fact.row not in self.logs:
                self.logs[fact.row] = RowLog()
            self.logs[fact.row].add(fact)

    def log(self, row: str) -> RowLog:
        return self.logs.get(row) or RowLog()

    def run_of(self, pointer: Pointer) -> StoredRun | None:
        """`None` if it is lost."""
        return self.runs.get(pointer.run or "")

    def runs_at(self, address: Address) -> list[StoredRun]:
        """There are several if the user's files, or capsweep's arithmetic, have changed."""
        return list(self._addresses.get(address, {}).values())

    def scores_of(self, run: StoredRun) -> list[Score]:
        """Oldest first."""
        if run.status != "done":
            return []
        scores = [one for one in self._scores.get(run.name, []) if one.finished == run.updated]
        return sorted(scores, key=lambda score: score.made)
