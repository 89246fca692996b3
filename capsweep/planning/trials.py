"""The trials of a row's search, as they stand."""

from collections.abc import Iterable
from dataclasses import dataclass

from capsweep.planning.decisions import Pointers, Proposal, RowLog, Verdict
from capsweep.planning.facts import Facts
from capsweep.planning.rounds import Round, round_of
from capsweep.planning.runs import Status, StoredRun
from capsweep.planning.spec import RowSpec
from capsweep.study.search_settings import SearchSettings


@dataclass(frozen=True, slots=True)
class Trial:
    """One config of a search. A lost run is in `pointers`, and not in `runs`."""

    proposal: Proposal
    pointers: Pointers
    runs: dict[int, StoredRun]  # by seed, with those that it got as a finalist
    verdict: Verdict | None
    epochs: int  # that all of a trial's seeds have
    status: Status
    rounds: dict[int, Round]  # by number, under `curves`

    @property
    def number(self) -> int:
        return self.proposal.trial

    @property
    def pruned_at(self) -> int | None:
        if self.verdict is None or self.verdict.outcome in ("goes on", "finished"):
            return None
        return self.verdict.epoch


def current_trials(name: str, row: RowSpec, facts: Facts) -> list[Trial]:
    """Those of the row's present version whose runs still hold. All others are superseded."""
    assert row.search is not None
    log = facts.log(name)
    by_key: dict[str, Trial] = {}
    for _, proposal in sorted(log.proposals.get(row.version, {}).items()):
        trial = trial_of(proposal, row.search, log, facts)
        if _holds(trial, row, row.search):
            by_key[proposal.key] = trial
    return sorted(by_key.values(), key=lambda trial: trial.number)


def trial_of(proposal: Proposal, search: SearchSettings, log: RowLog, facts: Facts) -> Trial:
    pointers = log.search_runs.get(proposal.trial, {})
    runs = {}
    for seed, pointer in pointers.items():
        run = facts.run_of(pointer)
        if run is not None:
            runs[seed] = run
    verdict = log.verdicts.get(proposal.trial)
    if verdict and verdict.outcome == "behind" and search.pruner == "none":
        verdict = None  # so the trial goes on
    own = [runs.get(seed) for seed in search.trial_seeds]
    epochs = min(len(run.history) if run else 0 for run in own)
    if not search.by_curves:
        return Trial(proposal, pointers, runs, verdict, epochs, _status(own, verdict, epochs), {})
    rounds = {}
    for number, grant in log.grants.get(proposal.trial, {}).items():
        rounds[number] = round_of(proposal, grant, search.seeds_of_round(number), runs)
    status = rounds[0].status if 0 in rounds else "pruned"
    return Trial(proposal, pointers, runs, verdict, epochs, status, rounds)


def files_read(trials: Iterable[Trial]) -> dict[str, str]:
    """By their runs. What is proposed from their results depends on these files too."""
    read: dict[str, str] = {}
    for trial in trials:
        for run in trial.runs.values():
            read |= run.read
    return read


def candidates(trials: Iterable[Trial]) -> list[int]:
    """The numbers of those that a winner is chosen among."""
    return [trial.number for trial in trials if trial.status != "failed"]


def _holds(trial: Trial, row: RowSpec, search: SearchSettings) -> bool:
    if not row.has_read_alike(trial.proposal.read):
        return False
    for run in trial.runs.values():
        is_too_large = search.max_params and (run.params or 0) > search.max_params
        if is_too_large or not row.accepts(run):
            return False
    return True


def _status(runs: list[StoredRun | None], verdict: Verdict | None, epochs: int) -> Status:
    """A pruned trial that has lost a run is running, until it is back where it was pruned."""
    statuses = {run.status if run else "running" for run in runs}
    if verdict and verdict.outcome in ("behind", "out of time"):
        if epochs >= verdict.epoch:
            return "pruned"
        if statuses == {"done"}:  # trained again, it stopped early
            return "pruned"
    if "failed" in statuses:  # one failed seed fails the trial
        return "failed"
    return "done" if statuses == {"done"} else "running"
