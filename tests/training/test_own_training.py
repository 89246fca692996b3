"""Training with a user's loss and augmentation."""

import random

import numpy as np
import own_ideas
import pytest
import torch
import two_workers

from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.errors import InputError
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.training import own_loss
from capsweep.training.loss import Targets
from capsweep.training.own_checks import check_own_functions
from capsweep.training.run import Run

ALONE = WorkerGroup(torch.device("cpu"))
LINEAR = {
    "data.size": 8,
    "data.shift": 1,
    "data.train_size": 60,
    "data.val_size": 40,
    "model.name": "own_models:linear",
    "train.batch_size": 15,
    "train.epochs": 2,
    "train.optimizer": "sgd",  # Adam would make whole steps of rounding errors
}
CAPSULES = {"model.name": "uncertain", "model.widths": [4, 2, 2, 2], "data.size": 17}
SOFT = {"train.mixup": 0.4, "train.class_weights": [*range(10)], "train.label_smoothing": 0.1}
RANDOM = {"train.loss": "own_ideas:shaky", "data.augment": "own_ideas:noisy"}


@pytest.fixture(scope="module")
def digits():
    return load_splits(make_config(LINEAR).data)


def started(data, settings, group=ALONE, graph=False):
    config = make_config(LINEAR | settings)
    return Run(config, 0, data, group, resources=Resources(cuda_graph=graph))


def finished(run):
    while not run.finished:
        run.train_epoch()
    return run


def assert_alike(one, other, tolerance=0):
    weights = one.net.state_dict(), other.net.state_dict()
    torch.testing.assert_close(*weights, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["each", "mean", "module"])
@pytest.mark.parametrize("settings", [{}, SOFT, {"train.decoys": 0.2}])
def test_a_users_cross_entropy_trains_as_ours(digits, name, settings):
    ours = finished(started(digits, settings))
    theirs = finished(started(digits, settings | {"train.loss": f"own_ideas:{name}"}))
    assert_alike(ours, theirs, 1e-5)
    if name == "each" or settings != SOFT:
        assert theirs.history[-1]["loss"] == pytest.approx(ours.history[-1]["loss"], rel=1e-5)


def test_a_pair_of_labels_gets_the_mean_of_two_losses():
    logits = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[0, 1], [2, 3], [1, 3]])
    loss = own_loss.OwnLoss("", own_ideas.each, ALONE, 3)
    present = torch.zeros(3, 4).scatter_(1, labels, 0.5)
    expected = torch.nn.functional.cross_entropy(logits, present, label_smoothing=0.2)
    torch.testing.assert_close(loss(logits, Targets(labels, smoothing=0.2)), expected)


@pytest.mark.slow
def test_it_replaces_the_models_loss_and_keeps_the_kl(digits):
    settings = CAPSULES | {
        "train.epochs": 1,
        "data.train_size": 30,
        "model.initial_concentration": 3,
    }
    ours = finished(started(digits, settings))
    theirs = started(digits, settings | {"model.loss": "margin", "train.loss": "own_ideas:each"})
    assert finished(theirs).history[0]["loss"] == pytest.approx(ours.history[0]["loss"])
    assert ours.history[0]["loss"] > ours.history[0]["cross_entropy"]


@pytest.mark.parametrize(
    "more", [{"data.standardise": True, "data.size": [10, 14]}, {"data.rotation": 9}]
)
def test_an_augmentation_that_changes_nothing_changes_no_weight(digits, more):
    settings = more | {"model.name": "pooled_cnn", "data.train_size": 30, "train.epochs": 1}
    settings |= {"train.decoys": 0.2, "train.mixup": 0.2}  # decoys draw from the run's stream
    theirs = started(digits, settings | {"data.augment": "own_ideas:unchanged"})
    assert_alike(finished(started(digits, settings)), finished(theirs))


def test_it_sees_each_training_batch_once_and_no_other_images(digits):
    own_ideas.seen.clear()
    settings = CAPSULES | {"data.augment": "own_ideas:spy", "data.standardise": True}
    run = finished(started(digits, settings | {"data.train_size": 30}))
    run.test()
    batches, *draws = zip(*own_ideas.seen, strict=True)
    assert [batch.shape for batch in batches] == [(15, 1, 17, 17)] * 4
    assert torch.cat(batches).min() == 0 and torch.cat(batches).max() == pytest.approx(1, abs=0.01)
    assert len(set(np.round(draws, 6).flat)) == 12


def test_a_resumed_run_equals_an_unbroken_one(digits):
    first = started(digits, RANDOM)
    first.train_epoch()
    random.random(), np.random.rand(), torch.rand(1)
    resumed = started(digits, RANDOM)
    resumed.restore(Checkpoint.from_bytes(first.checkpoint().to_bytes()))
    before = random.getstate()
    assert_alike(finished(resumed), finished(started(digits, RANDOM)))
    assert random.getstate() == before


def test_runs_with_other_arguments_share_no_graph(digits):
    runs = []
    for gamma in (1, 3):
        settings = {"train.loss": "own_ideas:focal", "data.augment": "own_ideas:noisy"}
        settings["train.gamma"] = gamma
        runs.append(finished(started(digits, settings, graph=True)))
        assert_alike(runs[-1], finished(started(digits, settings)))
    assert runs[0].history[0]["loss"] > runs[1].history[0]["loss"]


def test_a_graph_refuses_draws_that_it_would_freeze(digits, monkeypatch):
    monkeypatch.setattr(own_loss, "_is_capturing", lambda _: True)
    started(digits, {"train.loss": "own_ideas:focal"}).train_epoch()
    with pytest.raises(InputError, match="a CUDA graph would repeat one draw"):
        started(digits, RANDOM).train_epoch()


def weights_of_every_case(group):
    data = load_splits(make_config(LINEAR).data)
    dice = {"train.loss": "own_ideas:dice", "data.augment": "own_ideas:noisy"}
    runs = [started(data, settings, group) for settings in (RANDOM, dice, dice | SOFT)]
    return [(finished(run).net.state_dict(), run.history[-1]["loss"]) for run in runs]


def save_weights(group, folder):
    torch.save(weights_of_every_case(group), folder / f"{group.rank}.pt")


@pytest.mark.long
def test_two_workers_compute_what_one_does(tmp_path):
    two_workers.run(save_weights, tmp_path)
    alone = weights_of_every_case(ALONE)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        (
            "train.loss",
            "by_class",
            r"each image's loss, \[15\], or with their mean, not \[15, 10\]",
        ),
        ("train.loss", "a_float", "not float"),
        ("train.loss", "errors", "has no gradient"),
        ("train.loss", "rounded", "has no gradient"),
        ("train.loss", "of_probabilities", "They are not probabilities"),
        ("train.loss", "raising", "failed when it was tried on the CPU: KeyError: 'oops'"),
        ("train.loss", "counting", "no run could be repeated or resumed"),
        ("train.loss", "learned", "neither trained nor saved"),
        ("data.augment", "cropped", r"given, \[15, 1, 8, 8\], not \[15, 1, 7, 8\]"),
        ("data.augment", "as_bytes", "of torch.uint8"),
        ("data.augment", "as_array", "not ndarray"),
        ("data.augment", "unseeded", "no run could be repeated or resumed"),
    ],
)
def test_a_faulty_function_is_refused(digits, key, name, message):
    with pytest.raises(InputError, match=f"own_ideas:{name} .*{message}"):
        check_own_functions(make_config(LINEAR | {key: f"own_ideas:{name}"}), digits)


def test_only_a_model_that_draws_images_needs_pixels_from_0_to_1(digits):
    brighter = {"data.augment": "own_ideas:brighter"}
    check_own_functions(make_config(LINEAR | SOFT | RANDOM | brighter), digits)
    with pytest.raises(InputError, match="which vae cannot draw"):
        check_own_functions(make_config(brighter | {"model.name": "vae"}), digits)
