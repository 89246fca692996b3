"""The samplers, with a formula in place of training."""

import json
import math

import optuna
import pytest
from helpers import LINEAR
from paper_lab import Asked, PaperLab

from capsweep.planning.admission import Space, lost_decisions
from capsweep.planning.facts import Facts
from capsweep.planning.runs import StoredRun
from capsweep.search.sampler import Proposer, shuffled_points
from capsweep.study.loading import load_study
from capsweep.study.space import Choices, Range
from capsweep.sweep.specs import spec_without_data

SPACES = {
    "tpe": "{train.lr: {low: 1e-4, high: 1, log: true}, model.hidden: [4, 8, 16]}",
    "random": "{train.lr: {low: 1e-4, high: 1, log: true}, model.hidden: {low: 2, high: 40}}",
    "grid": "{train.lr: {low: 0.01, high: 0.1, step: 0.01}, model.hidden: [4, 8, 16]}",
}


def error_of(chosen, epoch):
    return abs(math.log10(chosen["train.lr"]) + 1.7) + chosen.get("model.hidden", 0) % 7 + 9 / epoch


@pytest.fixture
def search(study_file):
    """Goes on from some facts, in a new process as it were. Returns the lab."""

    def search(text, *overrides, written=()):
        (variant,) = load_study(study_file(LINEAR + text), overrides).variants
        proposer = Proposer(variant, lambda config: config.model["hidden"])

        def at(chosen):
            return variant.config(chosen), json.dumps(chosen)

        def error(key, helper, seed, epoch):
            chosen = json.loads(key)
            return None if chosen["train.lr"] > 1e9 else error_of(chosen, epoch)

        row = spec_without_data(variant)
        lab = PaperLab(error, lambda _, trials: proposer.propose(trials), list(written))
        lab.run(Asked(), row, Space("row", "", variant.space, at))
        return lab

    return search


def trials(lab):
    return [(one.number, one.proposal.chosen, one.status, one.epochs) for one in lab.plan.trials]


CASES = [
    *(f"search: {{sampler: {name}, space: {space}}}" for name, space in SPACES.items()),
    f"search: {{sampler: tpe, max_params: 8, space: {SPACES['tpe']}}}",
    f"search: {{objective: [val_error, val_loss], space: {SPACES['tpe']}}}",
    f"search: {{sampler: tpe, space: {SPACES['grid'].replace('0.1,', '0.05,')}}}",  # nearly used up
]


@pytest.mark.slow
@pytest.mark.parametrize("text", CASES)
def test_a_budget_raised_in_steps_gives_the_trials_of_the_whole_budget(search, text):
    whole, written = trials(search(text, "search.trials=14")), []
    assert len(whole) == 14 and "pruned" in {status for _, _, status, _ in whole}
    for budget in (2, 3, 6, 12, 14):
        lab = search(text, f"search.trials={budget}", written=written)
        written = lab.written
    assert trials(lab) == whole


@pytest.mark.slow
@pytest.mark.parametrize("text", CASES[:4])
def test_a_search_that_has_lost_its_log_and_its_last_runs_draws_them_again(search, text):
    whole = search(text, "search.trials=12")
    kept = [run for run in whole.facts.runs.values() if not run.place.final and run.place.trial < 7]
    written = [*kept, *lost_decisions(Facts(kept))]
    assert trials(search(text, "search.trials=12", written=written)) == trials(whole)


def test_the_log_restores_trials_that_the_sampler_would_not_draw_again(search):
    """As when they ran in parallel, or under an earlier release."""
    whole = search(CASES[0], "search.trials=8", "search.sampler_seed=7")
    log = [fact for fact in whole.written if not isinstance(fact, StoredRun)]
    assert trials(search(CASES[0], "search.trials=8", written=log)) == trials(whole)
    longer = trials(search(CASES[0], "search.trials=10", written=whole.written))
    assert longer[:8] == trials(whole) and len({str(chosen) for _, chosen, *_ in longer}) == 10


@pytest.mark.slow
def test_divergence_steers_the_sampler_away(search):
    text = (
        "search: {trials: 16, space: {train.lr: [0.01, 0.02, 1e30], train.beta: {low: 0, high: 1}}}"
    )
    diverged = []
    for seed in range(8):
        lab = search(text, "search.sampler=tpe", f"search.sampler_seed={seed}")
        diverged.append(sum(trial.status == "failed" for trial in lab.plan.trials))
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
    three = trials(search(text, "search.trials=3"))
    five = trials(search(text, "search.trials=5"))
    assert three == five[:3] and len({str(chosen) for _, chosen, *_ in five}) == 5
