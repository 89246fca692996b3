"""The samplers and the pruner, with a formula in place of training."""

import itertools
import math
import random

import optuna
import pytest
from helpers import LINEAR

from capsweep.records.record import RunRecord
from capsweep.search.sampler import shuffled_points
from capsweep.study.loading import load_study
from capsweep.study.space import Choices, Range
from capsweep.sweep.search import Search

SPACES = {
    "tpe": "{train.lr: {low: 1e-4, high: 1, log: true}, model.hidden: [4, 8, 16]}",
    "random": "{train.lr: {low: 1e-4, high: 1, log: true}, model.hidden: {low: 2, high: 40}}",
    "grid": "{train.lr: {low: 0.01, high: 0.1, step: 0.01}, model.hidden: [4, 8, 16]}",
}


def error_of(chosen, epoch):
    return abs(math.log10(chosen["train.lr"]) + 1.7) + chosen.get("model.hidden", 0) % 7 + 9 / epoch


@pytest.fixture
def search(study_file, tmp_path):
    """Goes on from some records, and returns them all."""

    def search(text, *overrides, records=(), journal="journal"):
        (variant,) = load_study(study_file(LINEAR + text), overrides).variants

        def new_record(trial, seed, chosen):
            where = {"variant": "v", "stage": "search", "trial": trial, "seed": seed, "data": ""}
            return RunRecord(**where, config=variant.config(chosen), chosen=chosen)

        def size(config):
            return config.model["hidden"]

        search = Search(variant, list(records), tmp_path / journal, new_record, size)
        for (run,), _ in search.unfinished_trials():
            for epoch in range(1, 5):
                if run.chosen["train.lr"] > 1e9:
                    run.status = "failed"
                    break
                error = error_of(run.chosen, epoch)
                run.history = [*run.history, {"val_error": error, "val_loss": 1, "seconds": 0}]
                run.status = "done" if epoch == 4 else "running"
                if epoch < 4 and (cause := search.reason_to_stop([run])):
                    run.status, run.cause = "pruned", cause
                    break
            search.close([run])
        return [run for _, trial in sorted(search.trials.items()) for run in trial.values()]

    return search


CASES = [
    *(f"search: {{sampler: {name}, space: {space}}}" for name, space in SPACES.items()),
    f"search: {{max_params: 8, space: {SPACES['tpe']}}}",
    f"search: {{objective: [val_error, val_loss], space: {SPACES['tpe']}}}",
    f"search: {{space: {SPACES['grid'].replace('0.1,', '0.05,')}}}",  # nearly used up
]


@pytest.mark.slow
@pytest.mark.parametrize("text", CASES)
def test_a_budget_raised_in_steps_gives_the_trials_of_the_whole_budget(search, text):
    whole, records = search(text, "search.trials=14", journal="whole"), []
    assert len(whole) == 14 and "pruned" in {run.status for run in whole}
    for budget in (2, 3, 6, 12, 14):
        records = search(text, f"search.trials={budget}", records=records)
    assert records == whole


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "journal"), [(CASES[0], "journal"), *((c, "lost") for c in CASES[:4])]
)
def test_trials_whose_records_are_lost_come_again(search, text, journal):
    whole = search(text, "search.trials=12")
    kept = random.Random(0).sample(whole[:-1], 7)
    assert search(text, "search.trials=12", records=kept, journal=journal) == whole


def test_the_journal_restores_trials_that_the_sampler_would_not_draw_again(search):
    """As when they ran in parallel, or under an earlier release."""
    whole = search(CASES[0], "search.trials=8", "search.sampler_seed=7")
    assert search(CASES[0], "search.trials=8", records=whole[1:3]) == whole
    longer = search(CASES[0], "search.trials=10", records=whole)
    assert longer[:8] == whole and len({run.config.digest() for run in longer}) == 10


@pytest.mark.slow
def test_divergence_steers_the_sampler_away(search):
    text = (
        "search: {trials: 16, space: {train.lr: [0.01, 0.02, 1e30], train.beta: {low: 0, high: 1}}}"
    )
    diverged = [
        sum(r.status == "failed" for r in search(text, f"search.sampler_seed={s}", journal=str(s)))
        for s in range(8)
    ]
    assert max(diverged) <= 5 and sum(diverged) < 8 * 16 / 4  # chance would give a third


def test_a_grid_keeps_optunas_order():
    space = {"b": Range(1, 4, step=1), "a": Choices(["x", "y", "z"])}
    sampler = optuna.samplers.GridSampler({key: d.values for key, d in space.items()}, seed=5)
    study = optuna.create_study(sampler=sampler)
    choices = {k: optuna.distributions.CategoricalDistribution(d.values) for k, d in space.items()}
    assert list(shuffled_points(space, 5)) == [study.ask(choices).params for _ in range(12)]


def test_a_vast_grid_is_never_listed(search):
    space = "{train.lr: {low: 1e-4, high: 1, step: 1e-4}, train.warmup_steps: {low: 1, high: 1e9}}"
    text = f"search: {{sampler: grid, space: {space}}}"
    three = search(text, "search.trials=3")
    five = search(text, "search.trials=5", journal="other")
    assert three == five[:3]
    assert all(a.chosen != b.chosen for a, b in itertools.combinations(five, 2))
