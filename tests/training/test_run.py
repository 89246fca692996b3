import dataclasses
import warnings

import pytest
import torch

from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.devices.packing import best_concurrency
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.scoring import Scorer
from capsweep.records.checkpoint import Checkpoint, CheckpointError
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.study.train_settings import TrainSettings
from capsweep.training import cuda_graph
from capsweep.training.run import DivergedError, Run, train
from capsweep.training.schedules import beta, learning_rate

TINY = {
    "data.size": 17,
    "data.train_size": 70,
    "model.widths": [4, 2, 2, 2],
    "train.epochs": 3,
    "train.batch_size": 32,
}
CPU = WorkerGroup(torch.device("cpu"))
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


@pytest.fixture(scope="module")
def data():
    return load_splits(make_config(TINY).data)


def metrics(run):
    return [{k: v for k, v in line.items() if "seconds" not in k} for line in run.history]


def test_a_seed_gives_the_same_numbers_and_leaves_torchs_random_state_alone(data):
    state = torch.get_rng_state()
    first, again, other = (train(make_config(TINY), seed, data) for seed in (1, 1, 2))
    assert metrics(first) == metrics(again) != metrics(other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("rotation", [0, 180])
def test_batch_norm_is_calibrated_on_images_that_are_turned_as_the_validation_images_are(rotation):
    config = make_config(TINY | {"data.rotation": rotation, "data.train_size": 320})
    run, seen = Run(config, 0, load_splits(config.data), CPU), []
    run.net.recalibrate = seen.extend
    run.train_epoch()
    val = run.learner.preprocessing.plain(torch.as_tensor(run.data.val.loaded().pixels))
    # On average, an upright digit is tall and a turned one is round: those differ by 0.14.
    assert (torch.cat(seen).mean(0) - val.mean(0)).abs().mean() < 0.03


@pytest.mark.slow
def test_a_run_resumed_from_its_checkpoint_ends_with_the_same_numbers(data):
    config = make_config(TINY)
    cut, resumed, whole = (
        Run(config, 1, data, CPU),
        Run(config, 1, data, CPU),
        train(config, 1, data),
    )
    cut.train_epoch()
    resumed.restore(Checkpoint.from_bytes(cut.checkpoint().to_bytes()))
    while not resumed.finished:
        resumed.train_epoch()
    assert metrics(resumed) == metrics(whole)
    assert resumed.test() == whole.test()


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_and_the_saved_model_scores_what_the_run_did(data, device):
    settings = {"data.train_size": 600, "model.widths": [16, 4, 4, 4], "model.concentration": 10}
    run = train(make_config(TINY | settings | {"train.lr": 0.03}), 0, data, device)
    model, test = Classifier(Checkpoint.from_bytes(run.checkpoint().to_bytes())), data.tests["test"]
    wrong = model(torch.tensor(test.pixels) / 255).argmax(1).numpy() != test.labels
    assert run.test().scores["test_error"] == pytest.approx(100 * wrong.mean(), abs=0.3)
    assert run.test().scores["test_error"] < 25
    assert (model.classes, model.training) == (list("0123456789"), False)


def test_the_loss_is_cross_entropy_plus_beta_times_the_kl_per_image(data):
    settings = {"train.beta": 0.25, "model.initial_concentration": 5, "train.lr": 1e-9}
    line = train(make_config(TINY | settings), 0, data).history[-1]
    assert line["loss"] - line["cross_entropy"] == pytest.approx(0.25 * line["kl"] / 70, rel=1e-4)
    assert line["elbo"] == pytest.approx(line["log_likelihood"] - line["kl"] / 70)
    assert line["kl"] == pytest.approx(sum(line[f"kl_layer{n}"] for n in (1, 2, 3)))


@pytest.mark.slow
def test_a_routing_methods_own_term_is_in_the_loss(data):
    own = TINY | {"model.name": "own_models:Attention", "train.lr": 1e-9}
    lines = [train(make_config(own | {"model.spread": s}), 0, data).history[0] for s in (0, 2)]
    assert (
        lines[0]["loss"] == lines[0]["cross_entropy"] and lines[1]["loss"] > lines[0]["loss"] + 0.01
    )


def test_the_test_set_has_no_part_in_training(data):
    other = dataclasses.replace(data, tests={"test": data.val})
    runs = [train(make_config(TINY), 0, given) for given in (other, data.without_test())]
    assert metrics(runs[0]) == metrics(runs[1])
    assert runs[1].test().scores == {}


@pytest.mark.slow
def test_a_run_stops_near_its_target_and_checks_do_not_change_its_course(data):
    linear = {
        "model.name": "own_models:linear",
        "data.size": 8,
        "train.lr": 1e-3,
        "train.epochs": 9,
    }
    linear |= {"train.batch_size": 16, "data.shift": 0}
    matched, never, plain = (
        train(make_config(linear | {"train.target_error": t}), 0, data) for t in (20, 0, None)
    )
    last = matched.history[-1]
    assert 18 < last["val_error"] <= 20 and last["reached_target"] and last["steps"] % 75
    assert (
        Scorer(matched.net, matched.config, data, CPU).validation()["val_error"]
        == last["val_error"]
    )
    assert not never.history[-1]["reached_target"] and never.test() == plain.test()


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_runs_of_one_shape_share_a_graph_and_end_as_they_would_without(data, device):
    cuda_graph._graphs.clear()
    for settings in ({}, {"model.concentration": 30, "train.beta": 0.1, "train.lr": 0.003}):
        config, group = make_config(TINY | settings), WorkerGroup(torch.device(device))
        runs = [
            Run(config, 1, data, group, resources=Resources(cuda_graph=on)) for on in (True, False)
        ]
        for run in (*runs, *runs):
            run.train_epoch()
        for ours, theirs in zip(*map(metrics, runs), strict=True):
            assert ours == pytest.approx(
                theirs, rel=0 if device == "cpu" else 0.2, abs=0 if device == "cpu" else 0.1
            )
    assert len(cuda_graph._graphs) == 1


def test_beta_follows_its_schedule():
    def betas(schedule):
        settings = TrainSettings(beta=2, beta_schedule=schedule)
        return [beta(settings, step, 16) for step in range(16)]

    assert betas("constant") == [2] * 16
    assert betas("linear") == [n / 4 for n in range(1, 9)] + [2] * 8
    assert betas("cyclical") == [1, 2, 2, 2] * 4


def test_the_fewest_runs_that_come_near_the_best_throughput_share_a_gpu():
    assert best_concurrency({1: 100, 2: 190, 4: 300, 8: 310}) == 4
    assert best_concurrency({1: 100, 2: 104}) == best_concurrency({}) == 1


def test_divergence_is_an_error(data):
    with pytest.raises(DivergedError, match=r"diverged in epoch 1.*train\.lr"):
        train(make_config(TINY | {"train.lr": 1e6}), 0, data)


def test_a_model_with_too_many_logits_is_refused(data):
    run = Run(make_config(TINY), 0, data, CPU)
    run.net.register_forward_hook(lambda net, images, logits: logits.repeat(1, 2))
    with pytest.raises(ValueError, match=r"should return \[32, 10\] logits, not \[32, 20\]"):
        run.train_epoch()


def test_the_learning_rate_warms_up_and_decays():
    rates = [
        learning_rate(TrainSettings(lr=1, warmup_steps=10), step, 1000) for step in range(1000)
    ]
    assert (rates[0], rates[500]) == pytest.approx((0.1, 0.5))
    assert rates.index(max(rates)) == 9
    assert 0 < rates[-1] < 1e-5


def test_a_damaged_checkpoint_is_noticed(data):
    content = Run(make_config(TINY), 0, data, CPU).checkpoint().to_bytes()
    for damaged in (b"", content[: len(content) // 2], content[:-1] + bytes([content[-1] ^ 1])):
        with pytest.raises(CheckpointError):
            Checkpoint.from_bytes(damaged)


def test_edited_code_is_refused_only_if_it_gives_other_logits(data, monkeypatch):
    run = train(make_config(TINY | {"model.name": "own_models:Plain", "train.epochs": 1}), 0, data)
    saved = Checkpoint.from_bytes(dataclasses.replace(run.checkpoint(), source="other").to_bytes())
    with warnings.catch_warnings(action="error"):
        assert Classifier(saved).classes == list("0123456789")
    monkeypatch.setattr("own_models.Plain.forward", lambda net, x: net[1](x.flatten(1).square()))
    with pytest.raises(
        CheckpointError, match="has changed since it was trained, and it gives other"
    ):
        Classifier(saved)


def test_a_model_whose_source_has_changed_warns_when_it_is_loaded(data):
    run = Run(make_config(TINY | {"model.name": "own_models:Attention"}), 0, data, CPU)
    saved = Checkpoint.from_bytes(run.checkpoint().to_bytes())
    assert saved.source
    with warnings.catch_warnings(action="error"):
        assert Classifier(saved).sample_logits(torch.rand(2, 1, 8, 8), 3).shape == (3, 2, 10)
    with pytest.warns(UserWarning, match="source of own_models:Attention has changed"):
        Classifier(dataclasses.replace(saved, source="other"))
