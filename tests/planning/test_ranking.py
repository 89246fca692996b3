"""Which trial wins, and which are pruned, from made-up runs."""

import optuna
import pytest
from paper_lab import RATES, Asked, PaperLab, error_of

from capsweep.planning import ranking
from capsweep.planning.decisions import Pointer, Proposal
from capsweep.planning.facts import Facts
from capsweep.planning.runs import Place, StoredRun
from capsweep.planning.trials import trial_of
from capsweep.search.optuna_study import quiet_study
from capsweep.study.configs import make_config
from capsweep.study.search_settings import FIRST_SEARCH_SEED, SearchSettings

CONFIG = make_config({})


def finalists(trials, search):
    return ranking.finalists(trials, search, search.finalists)


def ranked(rank, errors, losses=None, **settings):
    """`errors` has a list for each trial, with a validation error or a status for each seed."""
    search, facts, trials = SearchSettings(sampler="tpe", **settings), Facts(), []
    for number, seeds in enumerate(errors):
        for seed, error in enumerate(seeds, FIRST_SEARCH_SEED):
            status, value = (error, 0) if isinstance(error, str) else ("done", error)
            loss = losses[number] if losses else 1
            line = {"seconds": 1, "val_error": value, "val_f1": 100 - value, "val_loss": loss}
            place = Place("v", number, 0, False, seed)
            same = {"key": "", "chosen": {}, "config": CONFIG}
            run = StoredRun(
                name=str(place), place=place, data="", status=status, history=[line], **same
            )
            facts.add_all([run, Pointer(place=place, key="", run=run.name)])
        proposal = Proposal(row="v", version="", trial=number, **same)
        trials.append(trial_of(proposal, search, facts.log("v"), facts))
    return [trial.number for trial in rank(trials, search)]


def test_a_low_error_and_a_high_f1_both_win():
    for objective in ("val_error", "val_f1"):
        assert ranked(ranking.finished_trials, [[5], [3], [4]], objective=objective) == [1, 2, 0]


def test_a_trial_is_its_mean_over_seeds_and_needs_them_all():
    errors = [[1, 9], [4, 4], [6, 3], [0, "running"], [0, "failed"], [0]]
    assert ranked(ranking.finished_trials, errors, seeds=2) == [1, 2, 0]


def test_ties_go_to_the_lower_loss_and_then_to_the_earlier_trial():
    errors = [[0.1, 0.2], [0.3, 0], [0.15, 0.15]]
    assert ranked(ranking.finished_trials, errors, [1, 2, 1], seeds=2) == [0, 2, 1]
    assert ranked(ranking.finished_trials, [[1], [1]], [2, 1]) == [1, 0]


def test_finalists_are_ranked_on_all_their_seeds_and_a_failed_seed_counts_against_one():
    errors = [[1, 9, 9], [2, 1, "failed"], [3, 3, 3], [4]]
    assert ranked(finalists, errors, finalists=3, finalist_seeds=2) == [2, 0, 1]


def test_a_finalist_stays_one_when_a_longer_search_overtakes_it():
    errors = [[5, 5], [1], [2], [3]]
    assert ranked(finalists, errors, finalists=2, finalist_seeds=1) == [0, 1, 2]


def test_a_lucky_first_seed_does_not_win():
    errors = [[1, 9, 9], [4, 4, 4]]
    assert ranked(ranking.finished_trials, errors) == [0, 1]
    assert ranked(finalists, errors) == ranked(finalists, errors, finalists=1)
    assert ranked(finalists, errors) == [1, 0]


@pytest.mark.parametrize("epochs", [1, 2, 3, 8, 13])
def test_trials_are_pruned_where_optunas_successive_halving_prunes_them(epochs):
    for helper in "abcdefgh":
        trials = PaperLab().run(Asked(trials=len(RATES), epochs=epochs, helper=helper)).trials
        first_rung = -(-epochs // 4)
        study = quiet_study(pruner=optuna.pruners.SuccessiveHalvingPruner(first_rung, 2))
        for trial in trials:
            theirs, pruned_at = study.ask(), None
            for epoch in range(1, epochs):
                theirs.report(error_of(trial.proposal.key, helper, FIRST_SEARCH_SEED, epoch), epoch)
                if theirs.should_prune():
                    pruned_at = epoch
                    break
            assert trial.pruned_at == pruned_at
