"""Under `curves`, what the searcher takes for one run: some of a trial's seeds, trained in step.

A round ends at its grant. A run that is reused may go further, or fail later, and that is not seen.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from capsweep.planning.decisions import Grant, Proposal
from capsweep.planning.runs import History, Status, StoredRun


@dataclass(frozen=True, slots=True)
class Round:
    """It is `pruned` while it is paused."""

    proposal: Proposal
    grant: Grant
    runs: dict[int, StoredRun | None]  # by seed
    status: Status

    def histories(self) -> list[History]:
        """Of each seed, as far as the grant goes."""
        return [run.history[: self.grant.stop] if run else [] for run in self.runs.values()]

    @property
    def has_a_result(self) -> bool:
        return self.status in ("done", "pruned") and self.grant.stop > 0


def round_of(
    proposal: Proposal, grant: Grant, seeds: range, runs: Mapping[int, StoredRun]
) -> Round:
    own = {seed: runs.get(seed) for seed in seeds}
    statuses = {status_at(run, grant.stop) for run in own.values()}
    by_precedence: list[Status] = ["failed", "running", "pruned", "done"]
    return Round(proposal, grant, own, min(statuses, key=by_precedence.index))


def status_at(run: StoredRun | None, stop: int) -> Status:
    """Of a run that is to end at `stop`. One that has failed did so in its next epoch."""
    epochs = len(run.history) if run else 0
    if run and run.status == "done" and epochs <= stop:
        return "done"
    if epochs >= stop:
        return "pruned"
    return run.status if run else "running"
