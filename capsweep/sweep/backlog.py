"""Counting the tasks that a variant could start now, without proposing any trial."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from capsweep.records.record import RunRecord
from capsweep.sweep.stages import Stages
from capsweep.sweep.task import Task


class Backlog:
    """Only a variant's present stage counts, since the next must wait for its end."""

    def __init__(self, records: Iterable[RunRecord]) -> None:
        self._last: dict[str, Task | None] = {}
        self._finalist_runs: Counter[str] = Counter()
        self._final_seeds: dict[str, set[int]] = defaultdict(set)
        for record in records:
            if record.stage == "final" and record.status == "done":
                self._final_seeds[record.variant].add(record.seed)

    def note(self, stages: Stages, task: Task | None) -> None:
        """What `stages.next_task` has just given."""
        name = stages.variant.name
        self._last[name] = task
        if task and task.runs[0].stage == "final":
            self._final_seeds[name].add(task.runs[0].seed)
        elif task and not task.is_trial:
            self._finalist_runs[name] += 1

    def of(self, stages: Stages) -> int:
        variant, search = stages.variant, stages.search
        last = self._last.get(variant.name)
        if last is None and variant.name in self._last:
            return 0
        if search is None or (last and last.runs[0].stage == "final"):
            return len(set(variant.seeds) - self._final_seeds[variant.name])
        if last is None or last.is_trial:
            return 0 if search.out_of_time else max(variant.trials - len(search.trials), 0)
        trial_runs = variant.trials * len(search.settings.trial_seeds)
        finalist_runs = variant.most_runs - trial_runs - len(variant.seeds)
        return max(finalist_runs - self._finalist_runs[variant.name], 0)
