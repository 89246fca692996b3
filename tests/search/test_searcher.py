"""`Search`, on curves that are formulas. How good it is, is measured in benchmarks/search."""

import math
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from capsweep.errors import InputError
from capsweep.search import Search
from capsweep.search.covariance import Improbability, Layout, Sites
from capsweep.search.curves import Curve
from capsweep.search.stages import Stages

SQUARE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
MIXED = {
    "lr": {"low": 1e-4, "high": 0.1, "log": True},
    "layers": {"low": 1, "high": 5, "step": 1},
    "share": {"low": 0, "high": 0.3, "step": 0.1},
    "widths": [[8, 8], [4, 4], [16, 8]],
    "optimizer": {"values": ["adam", "sgd"]},
    "momentum": {"low": 0.5, "high": 0.99, "when": {"optimizer": "sgd"}},
}


def bowl(config):
    return 10 + 40 * ((config["x"] - 0.7) ** 2 + (config["y"] - 0.2) ** 2)


def steady(config, seed, epoch):
    return bowl(config) + 20 / epoch


def scrambled(config, seed, epoch):
    """Some runs diverge."""
    error = zlib.crc32(f"{config}{seed}{epoch}".encode()) % 100
    return math.nan if error < 3 else error


def errors_of(job, error):
    return [error(job.config, job.seed, epoch) for epoch in range(job.start + 1, job.stop + 1)]


def carry_out(search, error, in_flight=1):
    """Returns the jobs. The newest is told first, so a long one may be out for long."""
    jobs, out = [], []
    while True:
        job = search.ask() if len(out) < in_flight else None
        if job is not None:
            jobs.append(job)
            out.append(job)
        elif out:
            job = out.pop()
            search.tell(job, errors_of(job, error))
        else:
            return jobs


@pytest.mark.parametrize("in_flight", [1, 16])
def test_it_finds_the_bottom_of_a_bowl_by_pausing_runs(in_flight):
    search = Search(SQUARE, epochs=12, budget=6)
    jobs = carry_out(search, steady, in_flight)
    assert bowl(search.best) < 10.5
    assert len({str(job.config) for job in jobs}) > 12
    assert search.spent == sum(job.stop - job.start for job in jobs) / 12 == 6


@pytest.mark.parametrize("in_flight", [1, 16])
def test_it_learns_that_early_ranks_are_reversed(in_flight):
    def crossing(config, seed, epoch):
        return 40 + (epoch - 8) / 4 * (bowl(config) - 25)

    search = Search(SQUARE, epochs=12, budget=9)
    carry_out(search, crossing, in_flight)
    assert bowl(search.best) < 11


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([1, 2.5, 4]), st.sampled_from([1, 5]))
def test_jobs_lie_in_the_space_and_the_budget_and_train_no_epoch_twice(seed, epochs, budget, most):
    search = Search(MIXED, epochs, budget, seed)
    reached = {}
    jobs = carry_out(search, scrambled, most)
    for job in jobs:
        config, run = job.config, (str(job.config), job.seed)
        assert reached.get(run, 0) == job.start < job.stop <= epochs
        reached[run] = job.stop if all(map(math.isfinite, errors_of(job, scrambled))) else None
        assert 1e-4 <= config["lr"] <= 0.1 and config["share"] in (0, 0.1, 0.2, 0.3)
        assert type(config["layers"]) is int and 1 <= config["layers"] <= 5
        assert config["widths"] in MIXED["widths"]
        assert ("momentum" in config) == (config["optimizer"] == "sgd")
    assert jobs and search.spent <= budget


def test_one_that_is_restored_makes_the_same_choices():
    search = Search(MIXED, epochs=6, budget=5, seed=3)
    curves = {}
    for job in carry_out(search, scrambled):
        restored = Search(MIXED, epochs=6, budget=5, seed=3)
        for run in curves.values():
            restored.restore(*run)
        assert restored.ask() == job
        run = curves.setdefault((str(job.config), job.seed), (job.config, job.seed, []))
        run[2].extend(errors_of(job, scrambled))
    assert len(curves) > 6


def test_the_starts_come_first_and_the_first_is_trained_whole():
    starts = [{"x": 0.7, "y": 0.2}, {"x": 0, "y": 1}]
    search = Search(SQUARE, epochs=12, budget=3, start=starts)
    jobs = carry_out(search, steady)
    assert [job.config for job in jobs[:2]] == starts and jobs[0].stop == 12
    assert bowl(search.best) < 10.1


def test_the_first_start_is_finished_though_other_trials_came_before_it():
    own = {"x": 0.1, "y": 0.9}
    for known in ([], [30]):
        search = Search(SQUARE, epochs=12, budget=3, start=own)
        search.restore({"x": 0.7, "y": 0.2}, 0, [10] * 12)
        if known:
            search.restore(own, 0, known)
        job = search.ask()
        assert (job.config, job.start, job.stop) == (own, len(known), 12)


def test_a_start_in_the_middle_of_a_range_is_not_tried_again_as_the_middle():
    search = Search({"lr": {"low": 1e-3, "high": 0.1, "log": True}}, 6, 3, start=[{"lr": 0.01}])
    assert search.ask().config["lr"] != pytest.approx(search.ask().config["lr"])


def test_the_limits_hold():
    def noisy(config, seed, epoch):
        return 10 + zlib.crc32(f"{config}{seed}".encode()) % 100 / 100

    search = Search(SQUARE, 6, budget=30, trials=5, finalists=2, finalist_seeds=1, pauses=False)
    jobs = carry_out(search, noisy)
    assert sorted(job.seed for job in jobs) == [0] * 5 + [1] * 2
    assert {(job.start, job.stop) for job in jobs} == {(0, 6)}


def test_more_seeds_unmask_a_lucky_run():
    def error(config, seed, epoch):
        lucky = config["kind"] == "lucky" and seed == 0
        return 9 if lucky else {"lucky": 13, "good": 10, "poor": 20, "worst": 40}[config["kind"]]

    search = Search({"kind": ["poor", "lucky", "good", "worst"]}, epochs=1, budget=7)
    jobs = carry_out(search, error)
    assert search.best == {"kind": "good"}
    assert {job.config["kind"] for job in jobs if job.seed} <= {"lucky", "good"}


def test_it_tries_only_what_is_allowed_and_no_config_twice():
    def identify(config):
        return None if config["x"] > 0.5 else (round(config["x"], 1), round(config["y"], 1))

    jobs = carry_out(Search(SQUARE, 6, budget=5, identify=identify), steady)
    identities = [identify(job.config) for job in jobs if job.start == job.seed == 0]
    assert None not in identities and len(set(identities)) == len(identities) > 5


def test_a_run_that_fails_is_never_the_pick_and_one_that_ends_early_can_be():
    search = Search({"kind": ["diverges", "stops", "plain"]}, 10, 5, pauses=False, finalists=0)
    told = {"diverges": [1, math.nan], "stops": [30, 5], "plain": [20] * 10}
    assert search.best is None
    while (job := search.ask()) is not None:
        search.tell(job, told[job.config["kind"]])
    assert search.best == {"kind": "stops"} and search.spent == 1.4


def test_a_search_in_which_all_fails_or_all_ties_ends():
    failing, tying = Search(SQUARE, 6, 2), Search(SQUARE, 6, 3)
    carry_out(failing, lambda *_: math.inf)
    carry_out(tying, lambda *_: 7)
    assert failing.best is None and tying.best.keys() == SQUARE.keys()


def test_draws_lie_around_the_true_final_error():
    search = Search(SQUARE, epochs=12, budget=6)
    carry_out(search, steady)
    configs = [search.best, {"x": 0.3, "y": 0.6}]
    truth = [steady(config, 0, 12) for config in configs]
    low, high = np.quantile(search.draws(configs, 1000), [0.01, 0.99], axis=0)
    assert (low < truth).all() and (truth < high).all() and high[0] < low[1]


@pytest.mark.parametrize("epochs", [1, 2, 3, 6, 52, 300])
def test_every_epoch_is_in_a_stage_and_the_last_is_alone(epochs):
    stages = Stages(epochs, pauses=True)
    for epoch in range(epochs):
        means = stages.errors(Curve(0, 0, np.eye(epochs)[epoch].tolist()))
        assert np.count_nonzero(means) == 1 and means[-1] == (epoch == epochs - 1)


def test_the_fit_has_the_right_gradient():
    rng = np.random.default_rng(0)
    runs = np.repeat(np.arange(10), 3)
    sites = Sites(rng.random((8, 4))[runs % 8], np.tile(np.arange(3), 10), runs)
    objective = Improbability(Layout((0, 0.6, 1), (0, 1, 1, 2)), sites, rng.normal(size=30))
    at = objective.centre + 0.3 * rng.normal(size=len(objective.centre))
    numeric = approx_fprime(at, lambda parameters: objective(parameters)[0], 1e-6)
    assert objective(at)[1] == pytest.approx(numeric, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"space": {}}, "no setting"),
        ({"space": {"x": {"low": 2, "high": 1}}}, "x has low 2 above high 1"),
        ({"space": {"x": 3}}, "x is 3, but should have low and high"),
        ({"space": {"x": {"values": [1, 2], "when": {"z": 1}}}}, "z, which is not searched"),
        ({"space": {"x": (0, 5)}}, "should have low and high"),
        ({"seed": None}, "seed is None"),
        ({"epochs": 0}, "epochs is 0"),
        ({"budget": 0.5}, "budget is 0.5"),
        ({"budget": math.nan}, "budget is nan"),
        ({"start": [{"x": 0.5}]}, "lacks y"),
        ({"start": [{"x": 0.5, "y": 2}]}, "y is 2, which lies outside"),
        ({"start": [{"x": 0.5, "y": 0, "z": 0}]}, "z is not searched"),
    ],
)
def test_bad_arguments_are_named(arguments, said):
    with pytest.raises(InputError, match=said):
        Search(**{"space": SQUARE, "epochs": 6, "budget": 3} | arguments)


def test_a_wrong_answer_is_refused_and_the_job_stays_out():
    search = Search({"dropout": {"low": 0, "high": 1}}, epochs=3, budget=2)
    job = search.ask()
    assert 0 < job.config["dropout"] < 1
    with pytest.raises(InputError, match="3 epochs, from 0 to 3, but 4 errors"):
        search.tell(job, [1, 2, 3, 4])
    with pytest.raises(InputError, match="a number for each epoch"):
        search.tell(job, 1.0)
    search.tell(job, np.array([3, 2, 1], np.float32))
    with pytest.raises(InputError, match="told already"):
        search.tell(job, [3, 2, 1])
    assert search.best == job.config


@pytest.mark.slow
def test_it_needs_neither_torch_nor_ray_nor_mlflow():
    program = (
        "import sys; from capsweep.search import Search\n"
        "search = Search({'x': [1, 2, 3]}, 2, 3)\n"
        "while job := search.ask(): search.tell(job, [job.config['x']] * (job.stop - job.start))\n"
        "print(search.best, {'torch', 'ray', 'mlflow'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("{'x': 1} set()\n", "")
