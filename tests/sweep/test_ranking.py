"""Which trial wins, from made-up records."""

from capsweep.records.record import RunRecord
from capsweep.search import ranking
from capsweep.study.configs import make_config
from capsweep.study.schema import FIRST_SEARCH_SEED, SearchSettings

CONFIG = make_config({})


def trials(*errors, losses=None, stage="search"):
    """A list for each trial, with a validation error or a status for each seed."""
    return ranking.by_trial(
        RunRecord(
            variant="v",
            stage=stage,
            trial=number,
            seed=FIRST_SEARCH_SEED + place,
            config=CONFIG,
            chosen={},
            data="",
            status=error if isinstance(error, str) else "done",
            history=[{"seconds": 1, "val_error": value, "val_f1": 100 - value, "val_loss": loss}],
            scores={"test_error": -value},
        )
        for number, seeds in enumerate(errors)
        for place, error in enumerate(seeds)
        for value in [0 if isinstance(error, str) else error]
        for loss in [losses[number] if losses else 1]
    )


def test_a_low_error_and_a_high_f1_both_win():
    found = trials([5], [3], [4])
    for objective in ("val_error", "val_f1"):
        assert ranking.finished_trials(found, SearchSettings(objective=objective)) == [1, 2, 0]


def test_a_trial_is_its_mean_over_seeds_and_needs_them_all():
    found = trials([1, 9], [4, 4], [6, 3], [0, "pruned"], [0, "failed"], [0])
    assert ranking.finished_trials(found, SearchSettings(seeds=2)) == [1, 2, 0]


def test_ties_go_to_the_lower_loss_and_then_to_the_earlier_trial():
    found = trials([0.1, 0.2], [0.3, 0], [0.15, 0.15], losses=[1, 2, 1])
    assert ranking.finished_trials(found, SearchSettings(seeds=2)) == [0, 2, 1]
    assert ranking.finished_trials(trials([1], [1], losses=[2, 1]), SearchSettings()) == [1, 0]


def test_finalists_are_ranked_on_all_their_seeds_and_a_failed_seed_counts_against_one():
    search = SearchSettings(finalists=3, finalist_seeds=2)
    found = trials([1, 9, 9], [2, 1, "failed"], [3, 3, 3], [4])
    assert ranking.finalists(found, search) == [2, 0, 1]


def test_a_finalist_stays_one_when_a_longer_search_overtakes_it():
    search = SearchSettings(finalists=2, finalist_seeds=1)
    assert ranking.finalists(trials([5, 5], [1], [2], [3]), search) == [0, 1, 2]


def test_final_and_superseded_runs_have_no_say():
    assert not trials([1], stage="final") and not trials([1], stage="superseded")
