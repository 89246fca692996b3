"""Under `curves`: the grants that follow from the facts, and whether the search has ended.

All other grants are the searcher's. See `search/asking.py`.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from capsweep.planning.decisions import Grant, Pick, RowLog
from capsweep.planning.rounds import Round
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import Trial, candidates
from capsweep.study.search_settings import SearchSettings


def rounds_in_order(trials: Sequence[Trial], log: RowLog) -> list[Round]:
    """By their first grants."""
    by_trial = {trial.number: trial.rounds for trial in trials}
    rounds = []
    for trial, number in log.order:
        if number in by_trial.get(trial, {}):
            rounds.append(by_trial[trial][number])
    return rounds


def granted_epochs(trials: Sequence[Trial]) -> int:
    epochs = 0
    for trial in trials:
        epochs += sum(one.grant.stop for one in trial.rounds.values())
    return epochs


def adoptions(trials: Sequence[Trial], search: SearchSettings) -> list[Grant]:
    """For what was trained without a grant: under another sampler, or before the log was lost."""
    grants = []
    for trial in trials:
        for number in range(max(len(trial.pointers) // len(search.trial_seeds), 1)):
            stop = _judged_epochs(trial) if number == 0 else 0
            granted = trial.rounds[number].grant.stop if number in trial.rounds else 0
            if number not in trial.rounds and trial.pruned_at is None:
                stop = max(stop, _trained_epochs(trial, search.seeds_of_round(number)))
            if stop > granted:
                name = trial.proposal.row
                grants.append(
                    Grant(row=name, trial=trial.number, round=number, start=stop, stop=stop)
                )
    return grants


def _judged_epochs(trial: Trial) -> int:
    if trial.verdict is None:
        return 0
    if trial.verdict.outcome == "finished":
        return trial.proposal.config.train.epochs
    return trial.verdict.epoch


def _trained_epochs(trial: Trial, seeds: range) -> int:
    """With the epoch of a failure. A seed that is lost is to catch up with the others."""
    runs = [trial.runs[seed] for seed in seeds if seed in trial.runs]
    failures = [len(run.history) + 1 for run in runs if run.status == "failed"]
    if failures:
        return min(failures)
    if not runs:
        return 0
    unfinished = [len(run.history) for run in runs if run.status == "running"]
    return min(unfinished, default=trial.proposal.config.train.epochs)


def cuts(rounds: Sequence[Round]) -> list[Grant]:
    """After `search.max_hours`, the rounds under way stop where they are, once any has a result."""
    if not any(one.has_a_result for one in rounds):
        return []
    grants = []
    for one in rounds:
        if one.status == "running":
            stop = max(min(map(len, one.histories())), one.grant.start)
            if stop < one.grant.stop:
                grants.append(replace(one.grant, stop=stop))
    return grants


def pick(name: str, row: RowSpec, trials: Sequence[Trial], best: int | None, late: bool) -> Pick:
    return Pick(
        row=name,
        trial=best,
        knowledge=_knowledge(row, trials),
        trials=row.trials,
        budget=row.budget,
        out_of_time=late,
    )


def standing_pick(row: RowSpec, trials: Sequence[Trial], log: RowLog, late: bool) -> Pick | None:
    """One that was made from these very grants, with no less room than the search has now."""
    knowledge = _knowledge(row, trials)
    for made in reversed(log.picks):
        has_more_time = made.out_of_time and not late
        has_more_room = has_more_time or not row.is_within(made.trials, made.budget)
        if made.knowledge == knowledge and not has_more_room:
            return made
    return None


def _knowledge(row: RowSpec, trials: Sequence[Trial]) -> str:
    """It has no results in it, since a lost run that is trained again may give other numbers."""
    assert row.search is not None
    rules = [row.settings["search"]["space"], row.rules, row.search.pruner, row.search.max_params]
    numbers = [trial.number for trial in trials]
    text = json.dumps([rules, numbers, candidates(trials), granted_epochs(trials)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
