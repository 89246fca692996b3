"""How a row uses each run that it has ever pointed to. None of this is stored."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from capsweep.planning.decisions import Pointer, RowLog
from capsweep.planning.facts import Facts
from capsweep.planning.plan import Plan
from capsweep.planning.rounds import status_at
from capsweep.planning.runs import Place, Status, StoredRun
from capsweep.planning.trials import Trial
from capsweep.study.schema import Config
from capsweep.study.search_settings import SearchSettings

Stage = Literal["search", "final", "superseded"]


class Usage(NamedTuple):
    """A pruned trial shows only the first `epochs` of a run that may go further for another row."""

    place: Place
    run: StoredRun
    stage: Stage
    status: Status
    cause: str
    epochs: int
    config: Config  # as the row has it now. Its images may have moved since the run
    chosen: dict[str, Any]


def usages(name: str, search: SearchSettings | None, plan: Plan, facts: Facts) -> list[Usage]:
    """Those of the plan, and then the superseded ones."""
    found: list[Usage] = []
    for trial in plan.trials:
        assert search is not None
        found += _of_its_rounds(trial) if search.by_curves else _of_a_trial(trial, search)
    if plan.finals is not None:
        config, chosen = plan.finals.config, plan.finals.chosen
        for slot in plan.finals.slots:
            run = slot.run
            if run is not None:
                epochs = len(run.history)
                found.append(
                    Usage(slot.place, run, "final", run.status, run.cause, epochs, config, chosen)
                )

    log = facts.log(name)
    in_use = {usage.place for usage in found}
    trials = {trial.number for trial in plan.trials}
    for pointer in log.pointers():
        run = facts.run_of(pointer)
        if run is not None and pointer.place not in in_use:
            found.append(_superseded(pointer, run, log, pointer.place.trial in trials))
    return found


def _of_a_trial(trial: Trial, search: SearchSettings) -> Iterator[Usage]:
    config, chosen = trial.proposal.config, trial.proposal.chosen
    failed = [seed for seed, run in sorted(trial.runs.items()) if run.status == "failed"]
    for seed, run in trial.runs.items():
        status: Status = run.status
        cause, epochs = run.cause, len(run.history)
        if trial.status == "pruned" and trial.verdict and not _is_done_by(run, trial.verdict.epoch):
            status, cause = "pruned", trial.verdict.cause
            epochs = min(epochs, trial.verdict.epoch)
        elif trial.status == "failed" and run.status == "running":
            status, cause = "pruned", f"seed {failed[0]} of this trial has failed"
        elif run.status == "running" and seed not in search.all_seeds:
            status, cause = "pruned", "the search has fewer seeds"
        yield Usage(
            trial.pointers[seed].place, run, "search", status, cause, epochs, config, chosen
        )


def _of_its_rounds(trial: Trial) -> Iterator[Usage]:
    """Under `curves`. A run of another sampler's that fills no round is paused where it is."""
    config, chosen = trial.proposal.config, trial.proposal.chosen
    for seed, run in trial.runs.items():
        stop = len(run.history)
        failed = []
        for one in trial.rounds.values():
            if seed in one.runs:
                stop = one.grant.stop
                failed = [
                    other for other in one.runs if status_at(one.runs[other], stop) == "failed"
                ]
        status = status_at(run, stop)
        epochs = min(len(run.history), stop)
        cause = run.cause if status == "failed" else ""
        if failed and status in ("running", "pruned"):
            status, cause = "pruned", f"seed {failed[0]} of this trial has failed"
        elif status == "pruned":
            cause = f"paused by the search at epoch {epochs}"
        yield Usage(
            trial.pointers[seed].place, run, "search", status, cause, epochs, config, chosen
        )


def _superseded(pointer: Pointer, run: StoredRun, log: RowLog, trial_is_current: bool) -> Usage:
    """One that was cut off keeps its checkpoint, in case the study changes back."""
    place = pointer.place
    status: Status = run.status
    cause, epochs, chosen = run.cause, len(run.history), {}
    verdict = None
    if place.trial in log.last_proposals:
        assert place.trial is not None
        chosen = log.last_proposals[place.trial].chosen
        verdict = None if place.final else log.verdicts.get(place.trial)

    if verdict and verdict.cause and not _is_done_by(run, verdict.epoch):
        status, cause, epochs = "pruned", verdict.cause, min(epochs, verdict.epoch)
    elif run.status == "running" and trial_is_current:
        status, cause = "pruned", "the search chose another winner"
    elif run.status == "running":
        status, cause = "pruned", "the study has changed"
    return Usage(place, run, "superseded", status, cause, epochs, run.config, chosen)


def _is_done_by(run: StoredRun, epoch: int) -> bool:
    return run.status == "done" and len(run.history) <= epoch
