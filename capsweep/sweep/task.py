"""A unit of work for one worker or team."""

from dataclasses import dataclass

from capsweep.records.record import RunRecord
from capsweep.study.study import Variant


@dataclass(eq=False)
class Task:
    """One config with one or more seeds: a search's trial, or a single further run."""

    variant: Variant
    runs: list[RunRecord]
    is_trial: bool = False
    crashes: int = 0  # since the last epoch that ended

    @property
    def unfinished(self) -> list[RunRecord]:
        return [run for run in self.runs if run.status == "running"]
